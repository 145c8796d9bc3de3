AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: spotkeeper drains and replaces spot nodes before AWS takes them, and holds each pool's ratio.

Parameters:
  NodeRoleArns:
    Type: CommaDelimitedList
    Description: The IAM roles of your nodes. spotkeeper can launch instances with these roles and no others.
    AllowedPattern: "^arn:aws[a-z-]*:iam::\\d{12}:role/.+$"
  KmsKeyArns:
    Type: CommaDelimitedList
    Default: ""
    Description: Your own KMS keys that encrypt the nodes' volumes, if any.
  SubnetIds:
    Type: CommaDelimitedList
    Default: ""
    Description: For private clusters, the subnets to run in. They need NAT or VPC endpoints.
  SecurityGroupIds:
    Type: CommaDelimitedList
    Default: ""
    Description: For private clusters, security groups that may reach the API servers on port 443.
  AlarmEmail:
    Type: String
    Default: ""
    Description: An address to subscribe to the alarms.
  SlackSecretArn:
    Type: String
    Default: ""
    Description: A Secrets Manager secret that holds the URL of a Slack-compatible webhook.
  PreDrainFunctionArn:
    Type: String
    Default: ""
    Description: A Lambda function to call after a node is cordoned and before its pods are moved.
  PreDrainSeconds:
    Type: Number
    Default: 20
    MinValue: 1
    MaxValue: 600
    Description: The longest that pods wait for the pre-drain function. It never delays a last call.
  EnableWebhook:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Whether to serve the admission webhook that places each workload's share of pods on spot.
  LogRetentionDays:
    Type: Number
    Default: 30
    AllowedValues: [1, 3, 7, 14, 30, 60, 90, 180, 365]

Rules:
  VpcNeedsBoth:
    RuleCondition: !Not [!EachMemberEquals [!Ref SubnetIds, ""]]
    Assertions:
      - Assert: !Not [!EachMemberEquals [!Ref SecurityGroupIds, ""]]
        AssertDescription: SubnetIds needs SecurityGroupIds too.

Mappings:
  Tag:
    Managed:
      # IAM cannot trim spaces, so the ways of typing "true" are listed.
      Spellings: ["true", "true ", " true", " true ", "yes", "on", "1"]

Conditions:
  InVpc: !Not [!Equals [!Join ["", !Ref SubnetIds], ""]]
  HasKmsKeys: !Not [!Equals [!Join ["", !Ref KmsKeyArns], ""]]
  HasAlarmEmail: !Not [!Equals [!Ref AlarmEmail, ""]]
  HasSlack: !Not [!Equals [!Ref SlackSecretArn, ""]]
  HasPreDrain: !Not [!Equals [!Ref PreDrainFunctionArn, ""]]
  HasWebhook: !Equals [!Ref EnableWebhook, "true"]

Globals:
  Function:
    Runtime: python3.13
    Architectures: [x86_64]
    Handler: handler.handler
    MemorySize: 1024 # CPU comes with memory, and a cold start is spent from the two minutes
    Layers: [!Ref CoreLayer]
    VpcConfig: !If
      - InVpc
      - SubnetIds: !Ref SubnetIds
        SecurityGroupIds: !Ref SecurityGroupIds
      - !Ref AWS::NoValue
    Environment:
      Variables:
        TABLE_NAME: !Ref StateTable
        DRAIN_FUNCTION: !Sub ${AWS::StackName}-drain

Resources:
  CoreLayer:
    Type: AWS::Serverless::LayerVersion
    Metadata:
      BuildMethod: makefile
    Properties:
      ContentUri: layers/core
      CompatibleRuntimes: [python3.13]
      CompatibleArchitectures: [x86_64]
      RetentionPolicy: Delete

  StateTable:
    Type: AWS::DynamoDB::Table
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - { AttributeName: pk, AttributeType: S }
        - { AttributeName: sk, AttributeType: S }
      KeySchema:
        - { AttributeName: pk, KeyType: HASH }
        - { AttributeName: sk, KeyType: RANGE }
      TimeToLiveSpecification: { AttributeName: expires, Enabled: true }

  FailedEvents:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  AlarmTopic:
    Type: AWS::SNS::Topic

  AlarmSubscription:
    Type: AWS::SNS::Subscription
    Condition: HasAlarmEmail
    Properties:
      TopicArn: !Ref AlarmTopic
      Protocol: email
      Endpoint: !Ref AlarmEmail

  OutcomeTopic:
    Type: AWS::SNS::Topic

  # Functions. None reserves concurrency: a reservation is also a cap, and new accounts refuse it.

  DrainFunction:
    Type: AWS::Serverless::Function
    Properties:
      FunctionName: !Sub ${AWS::StackName}-drain
      Description: Cordons nodes, hands their pods over and evicts by the deadline.
      CodeUri: functions/drain
      Timeout: 900
      Role: !GetAtt DrainRole.Arn
      LoggingConfig: { LogGroup: !Ref DrainLogs }
      Environment:
        Variables:
          PRE_DRAIN_FUNCTION: !Ref PreDrainFunctionArn
          PRE_DRAIN_SECONDS: !Ref PreDrainSeconds
      EventInvokeConfig:
        MaximumEventAgeInSeconds: 900
        DestinationConfig:
          OnFailure: { Type: SQS, Destination: !GetAtt FailedEvents.Arn }
      Events:
        Reclaim:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.ec2]
              detail-type:
                - EC2 Spot Instance Interruption Warning
                - EC2 Capacity Reservation Instance Interruption Warning
        TerminateHook:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.autoscaling]
              detail-type: [EC2 Instance-terminate Lifecycle Action]
        Down:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.ec2]
              detail-type: [EC2 Instance State-change Notification]
              detail:
                state: [stopping, stopped, shutting-down, terminated]

  CompensateFunction:
    Type: AWS::Serverless::Function
    Properties:
      FunctionName: !Sub ${AWS::StackName}-compensate
      Description: Buys the replacement, spot or else on-demand, and swaps it into the group.
      CodeUri: functions/compensate
      Timeout: 300
      Role: !GetAtt CompensateRole.Arn
      LoggingConfig: { LogGroup: !Ref CompensateLogs }
      EventInvokeConfig:
        MaximumEventAgeInSeconds: 900
        DestinationConfig:
          OnFailure: { Type: SQS, Destination: !GetAtt FailedEvents.Arn }
      Events:
        Reclaim:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.ec2]
              detail-type:
                - EC2 Spot Instance Interruption Warning
                - EC2 Capacity Reservation Instance Interruption Warning
                - EC2 Instance Rebalance Recommendation
        Group:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.autoscaling]
              detail-type: [EC2 Instance-terminate Lifecycle Action, EC2 Instance Launch Unsuccessful]
        Down:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.ec2]
              detail-type: [EC2 Instance State-change Notification]
              detail:
                state: [shutting-down]
        Maintenance:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.health]
              detail-type: [AWS Health Event]
              detail:
                service: [EC2]
                eventTypeCategory: [scheduledChange]

  ReconcileFunction:
    Type: AWS::Serverless::Function
    Properties:
      FunctionName: !Sub ${AWS::StackName}-reconcile
      Description: Holds each pool's ratio, and finishes whatever was left half done.
      CodeUri: functions/reconcile
      Timeout: 600
      Role: !GetAtt ReconcileRole.Arn
      LoggingConfig: { LogGroup: !Ref ReconcileLogs }
      Environment:
        Variables:
          OUTCOME_TOPIC_ARN: !Ref OutcomeTopic
          SLACK_SECRET_ARN: !Ref SlackSecretArn
      EventInvokeConfig:
        MaximumEventAgeInSeconds: 60
        MaximumRetryAttempts: 0 # the next run is the retry
        DestinationConfig:
          OnFailure: { Type: SQS, Destination: !GetAtt FailedEvents.Arn }
      Events:
        EveryMinute:
          Type: Schedule
          Properties:
            Schedule: rate(1 minute)

  AdmitFunction:
    Type: AWS::Serverless::Function
    Condition: HasWebhook
    Properties:
      FunctionName: !Sub ${AWS::StackName}-admit
      Description: Places each labelled workload's share of pods on spot.
      CodeUri: functions/admit
      Timeout: 5
      MemorySize: 1769
      Role: !GetAtt AdmitRole.Arn
      LoggingConfig: { LogGroup: !Ref AdmitLogs }
      Environment:
        Variables:
          WEBHOOK_SECRET_ARN: !Ref WebhookSecret
      Events:
        Review:
          Type: HttpApi
          Properties:
            ApiId: !Ref WebhookApi
            Method: POST
            Path: /admit/{cluster}/{secret}

  WebhookApi:
    Type: AWS::Serverless::HttpApi
    Condition: HasWebhook
    Properties:
      # With the function's timeout this bounds a flood to 350 of the account's 1,000 executions.
      DefaultRouteSettings: { ThrottlingRateLimit: 50, ThrottlingBurstLimit: 100 }

  WebhookSecret:
    Type: AWS::SecretsManager::Secret
    Condition: HasWebhook
    Properties:
      Description: Each cluster's secret webhook path is derived from this.
      GenerateSecretString: { PasswordLength: 48, ExcludePunctuation: true }

  DrainLogs:
    Type: AWS::Logs::LogGroup
    Properties: { RetentionInDays: !Ref LogRetentionDays }

  CompensateLogs:
    Type: AWS::Logs::LogGroup
    Properties: { RetentionInDays: !Ref LogRetentionDays }

  ReconcileLogs:
    Type: AWS::Logs::LogGroup
    Properties: { RetentionInDays: !Ref LogRetentionDays }

  AdmitLogs:
    Type: AWS::Logs::LogGroup
    Condition: HasWebhook
    Properties: { RetentionInDays: !Ref LogRetentionDays }

  # Permissions

  DrainRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: sts:AssumeRole, Principal: { Service: lambda.amazonaws.com } }
      ManagedPolicyArns:
        - !Ref CommonPolicy
        - !Ref ClusterEntryPolicy
        - !If [InVpc, !Ref VpcPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: drain
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt DrainLogs.Arn
              - Effect: Allow
                Action: autoscaling:DescribeAutoScalingInstances
                Resource: "*"
              - !If
                - HasPreDrain
                - { Effect: Allow, Action: lambda:InvokeFunction, Resource: !Ref PreDrainFunctionArn }
                - !Ref AWS::NoValue

  CompensateRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: sts:AssumeRole, Principal: { Service: lambda.amazonaws.com } }
      ManagedPolicyArns:
        - !Ref CommonPolicy
        - !Ref CapacityPolicy
        - !If [InVpc, !Ref VpcPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: compensate
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt CompensateLogs.Arn
              - Effect: Allow
                Action: autoscaling:DescribeAutoScalingInstances
                Resource: "*"

  ReconcileRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: sts:AssumeRole, Principal: { Service: lambda.amazonaws.com } }
      ManagedPolicyArns:
        - !Ref CommonPolicy
        - !Ref ClusterEntryPolicy
        - !Ref CapacityPolicy
        - !If [InVpc, !Ref VpcPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: reconcile
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt ReconcileLogs.Arn
              - Effect: Allow
                Action: [autoscaling:DescribeInstanceRefreshes, ec2:DescribeSpotInstanceRequests]
                Resource: "*"
              - Effect: Allow
                Action: dynamodb:DeleteItem
                Resource: !GetAtt StateTable.Arn
              - Effect: Allow
                Action: sns:Publish
                Resource: !Ref OutcomeTopic
              - Sid: TerminateOnlyWhatIsManaged
                Effect: Allow
                Action: [ec2:TerminateInstances, autoscaling:TerminateInstanceInAutoScalingGroup]
                Resource:
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                  - !Sub arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*
                Condition:
                  StringEqualsIgnoreCase:
                    aws:ResourceTag/spotkeeper.io/managed: !FindInMap [Tag, Managed, Spellings]
              - !If
                - HasSlack
                - { Effect: Allow, Action: secretsmanager:GetSecretValue, Resource: !Ref SlackSecretArn }
                - !Ref AWS::NoValue

  AdmitRole:
    Type: AWS::IAM::Role
    Condition: HasWebhook
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: sts:AssumeRole, Principal: { Service: lambda.amazonaws.com } }
      ManagedPolicyArns:
        - !Ref ClusterEntryPolicy
        - !If [InVpc, !Ref VpcPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: admit
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt AdmitLogs.Arn
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource: !Ref WebhookSecret
              - Effect: Allow
                Action: [dynamodb:PutItem, dynamodb:UpdateItem]
                Resource: !GetAtt StateTable.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["share#*"]

  CommonPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [autoscaling:DescribeAutoScalingGroups, ec2:DescribeInstances]
            Resource: "*"
          - Effect: Allow
            Action: [dynamodb:GetItem, dynamodb:PutItem, dynamodb:Query]
            Resource: !GetAtt StateTable.Arn
          - Effect: Allow
            Action: lambda:InvokeFunction
            Resource: !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-drain
          - Effect: Allow
            Action: sqs:SendMessage
            Resource: !GetAtt FailedEvents.Arn
          - Effect: Allow
            Action: events:PutEvents
            Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default
            Condition:
              StringEquals: { events:source: spotkeeper }

  ClusterEntryPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: eks:DescribeCluster
            Resource: !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/*
          - Effect: Allow
            Action: secretsmanager:GetSecretValue
            Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:spotkeeper/kubeconfig/*

  CapacityPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - autoscaling:DescribeLifecycleHooks
              - autoscaling:DescribeScalingActivities
              - ec2:DescribeInstanceTypes
              - ec2:DescribeLaunchTemplateVersions
              - ec2:DescribeSpotPriceHistory
              - ec2:DescribeSubnets
              - elasticloadbalancing:DescribeTargetGroups
              - elasticloadbalancing:DescribeTargetHealth
            Resource: "*"
          - Effect: Allow
            Action: dynamodb:UpdateItem
            Resource: !GetAtt StateTable.Arn
          - Sid: ChangeOnlyManagedGroups
            Effect: Allow
            Action:
              - autoscaling:AttachInstances
              - autoscaling:CompleteLifecycleAction
              - autoscaling:DetachInstances
              - autoscaling:RecordLifecycleActionHeartbeat
              - autoscaling:ResumeProcesses
              - autoscaling:SetDesiredCapacity
              - autoscaling:SuspendProcesses
              - autoscaling:UpdateAutoScalingGroup
            Resource: !Sub arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*
            Condition:
              StringEqualsIgnoreCase:
                aws:ResourceTag/spotkeeper.io/managed: !FindInMap [Tag, Managed, Spellings]
          - Sid: LaunchOnlyManagedInstances
            Effect: Allow
            Action: [ec2:CreateFleet, ec2:RunInstances]
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
            Condition:
              StringEquals: { aws:RequestTag/spotkeeper.io/managed: "true" }
          - Sid: UseWhatALaunchTemplateNames
            Effect: Allow
            Action: [ec2:CreateFleet, ec2:RunInstances]
            NotResource: !Sub arn:${AWS::Partition}:ec2:*:*:instance/*
          - Sid: TagAtLaunch
            Effect: Allow
            Action: ec2:CreateTags
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:*/*
            Condition:
              StringEquals: { ec2:CreateAction: [CreateFleet, RunInstances] }
          - Sid: TagBeforeDetaching
            Effect: Allow
            Action: ec2:CreateTags
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
            Condition:
              StringEqualsIgnoreCase:
                aws:ResourceTag/spotkeeper.io/managed: !FindInMap [Tag, Managed, Spellings]
              ForAllValues:StringEquals:
                aws:TagKeys: [spotkeeper.io/pool, spotkeeper.io/cluster]
          - Effect: Allow
            Action: iam:PassRole
            Resource: !Ref NodeRoleArns
            Condition:
              StringEquals: { iam:PassedToService: [ec2.amazonaws.com, ec2.amazonaws.com.cn] }
          - Sid: ResolveAwsImageAliases
            Effect: Allow
            Action: ssm:GetParameters
            Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/*
          - !If
            - HasKmsKeys
            - Effect: Allow
              Action:
                - kms:CreateGrant
                - kms:Decrypt
                - kms:DescribeKey
                - kms:GenerateDataKeyWithoutPlaintext
                - kms:ReEncryptFrom
                - kms:ReEncryptTo
              Resource: !Ref KmsKeyArns
              Condition:
                StringEquals: { kms:ViaService: !Sub "ec2.${AWS::Region}.amazonaws.com" }
            - !Ref AWS::NoValue

  VpcPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: InVpc
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # Lambda itself uses these. The condition withholds them from the functions' code.
          - Effect: Allow
            Action:
              - ec2:AssignPrivateIpAddresses
              - ec2:CreateNetworkInterface
              - ec2:DeleteNetworkInterface
              - ec2:DescribeNetworkInterfaces
              - ec2:DescribeSubnets
              - ec2:UnassignPrivateIpAddresses
            Resource: "*"
            Condition:
              "Null": { lambda:SourceFunctionArn: "true" }

Outputs:
  DrainFunction: { Value: !Ref DrainFunction }
  CompensateFunction: { Value: !Ref CompensateFunction }
  ReconcileFunction: { Value: !Ref ReconcileFunction }
  DrainRoleArn: { Value: !GetAtt DrainRole.Arn }
  ReconcileRoleArn: { Value: !GetAtt ReconcileRole.Arn }
  TableName: { Value: !Ref StateTable }
  FailedEventsUrl: { Value: !Ref FailedEvents }
  AlarmTopicArn: { Value: !Ref AlarmTopic }
  OutcomeTopicArn: { Value: !Ref OutcomeTopic }
  AdmitFunction: { Condition: HasWebhook, Value: !Ref AdmitFunction }
  AdmitRoleArn: { Condition: HasWebhook, Value: !GetAtt AdmitRole.Arn }
  WebhookSecretArn: { Condition: HasWebhook, Value: !Ref WebhookSecret }
  WebhookUrl:
    Condition: HasWebhook
    Value: !Sub https://${WebhookApi}.execute-api.${AWS::Region}.${AWS::URLSuffix}
