AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Takes each node that spotkeeper drains out of a Route 53 zone.

Parameters:
  HostedZoneId:
    Type: AWS::Route53::HostedZone::Id
    Description: The zone whose weighted or multivalue records have instance ids as their set identifiers.

Resources:
  DnsFunction:
    Type: AWS::Serverless::Function
    Properties:
      Runtime: python3.13
      CodeUri: .
      Handler: app.handler
      MemorySize: 512
      Timeout: 30
      Environment:
        Variables:
          HOSTED_ZONE_ID: !Ref HostedZoneId
      Policies:
        - Statement:
            - Effect: Allow
              Action: [route53:ListResourceRecordSets, route53:ChangeResourceRecordSets]
              Resource: !Sub arn:${AWS::Partition}:route53:::hostedzone/${HostedZoneId}
      Events:
        # A voluntary drain may yet be undone, so its node stays in DNS until it is empty.
        Doomed:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [spotkeeper]
              detail-type: [Node Cordoned]
              detail:
                cause: [spot-interruption, reservation-interruption, terminate-hook, stopped-or-terminated]
        Empty:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [spotkeeper]
              detail-type: [Node Drained]

Outputs:
  FunctionArn: { Value: !GetAtt DnsFunction.Arn }
