AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: spotkeeper drains and replaces spot nodes before AWS takes them, and holds each pool's ratio.

Parameters:
  NodeRoleArns:
    Type: CommaDelimitedList
    Description: >-
      The IAM roles of your nodes. spotkeeper can launch instances with these roles and no others. About 50
      fit. A pattern covers any number, such as arn:aws:iam::111122223333:role/eksctl-prod-nodegroup-*
    AllowedPattern: "^arn:aws[a-z-]*:iam::\\d{12}:role/.+$"
    ConstraintDescription: must be roles' ARNs with commas between, and not their names or instance profiles
  Clusters:
    Type: String
    Default: all
    Description: The names of the clusters to serve, with commas between. No two stacks of a region can share one.
    AllowedPattern: "^[-A-Za-z0-9_., ]*$"
    MaxLength: 2048 # of the 4,096 bytes of a function's environment
    ConstraintDescription: >-
      must be all, or clusters' names with commas between, not their ARNs, in at most 2,048 characters
  KmsKeyArns:
    Type: CommaDelimitedList
    Default: ""
    Description: The ARNs of your own KMS keys that encrypt the nodes' volumes, if any.
    AllowedPattern: "^(arn:aws[a-z-]*:kms:[^:]+:\\d{12}:key/.+)?$" # IAM does not match a key by its alias
    ConstraintDescription: must be keys' ARNs with commas between, and not their ids or aliases
  ImageParameterArns:
    Type: CommaDelimitedList
    Default: ""
    Description: The ARNs of your own SSM parameters from which launch templates take their image, if any.
    AllowedPattern: "^(arn:aws[a-z-]*:ssm:[^:]+:\\d{12}:parameter/.+)?$"
    ConstraintDescription: must be parameters' ARNs with commas between, and not their names
  SubnetIds:
    Type: CommaDelimitedList
    Default: ""
    Description: For private clusters, the subnets to run in. They need NAT, or VPC endpoints that include S3.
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
    AllowedPattern: "^(arn:aws[a-z-]*:secretsmanager:.+)?$"
    MaxLength: 600 # as long as a secret's ARN can be
    ConstraintDescription: must be the secret's full ARN, not its name or the URL itself
  PreDrainFunctionArn:
    Type: String
    Default: ""
    Description: A Lambda function to call after a node is cordoned and before its pods are moved.
    AllowedPattern: "^(arn:aws[a-z-]*:lambda:.+)?$"
    MaxLength: 300 # as long as a function's ARN can be, with an alias
    ConstraintDescription: must be the function's ARN, not its name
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
    Description: >-
      Whether to serve the admission webhook that places each workload's share of pods on spot. In China it
      needs an account with an ICP licence.
  EnableGuard:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: >-
      Whether to serve the webhook that has pods handed over when another tool drains a node. In China it
      needs an account with an ICP licence.
  LogRetentionDays:
    Type: Number
    Default: 30
    AllowedValues: [1, 3, 7, 14, 30, 60, 90, 180, 365]
  DocsUrl:
    Type: String
    Default: docs
    Description: Where your team reads this repository's docs folder. Each alarm links to the runbook there.
    AllowedPattern: "^\\S{0,299}[^/\\s]$"
    ConstraintDescription: must have no spaces and no slash at its end

Rules:
  VpcNeedsBoth:
    RuleCondition: !Not [{ "Fn::EachMemberEquals": [!Ref SubnetIds, ""] }]
    Assertions:
      - Assert: !Not [{ "Fn::EachMemberEquals": [!Ref SecurityGroupIds, ""] }]
        AssertDescription: SubnetIds needs SecurityGroupIds too.

Mappings:
  Tag:
    Managed:
      # IAM cannot trim spaces, so the ways of typing "true" are listed.
      Spellings: ["true", "true ", " true", " true ", "yes", "on", "1"]

Conditions:
  InVpc: !Not [!Equals [!Join ["", !Ref SubnetIds], ""]]
  HasKmsKeys: !Not [!Equals [!Join ["", !Ref KmsKeyArns], ""]]
  HasImageParameters: !Not [!Equals [!Join ["", !Ref ImageParameterArns], ""]]
  HasAlarmEmail: !Not [!Equals [!Ref AlarmEmail, ""]]
  HasSlack: !Not [!Equals [!Ref SlackSecretArn, ""]]
  HasPreDrain: !Not [!Equals [!Ref PreDrainFunctionArn, ""]]
  HasWebhook: !Equals [!Ref EnableWebhook, "true"]
  HasGuard: !Equals [!Ref EnableGuard, "true"]
  # GovCloud and China have neither Lambda's loop detection nor the API that turns it off.
  HasLoopDetection: !Equals [!Ref AWS::Partition, aws]
  # IAM refuses a role for a service that its partition lacks.
  HasFis: !Or [!Equals [!Ref AWS::Partition, aws], !Equals [!Ref AWS::Partition, aws-us-gov]]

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
        STACK_NAME: !Ref AWS::StackName
        CLUSTERS: !Ref Clusters
        TABLE_NAME: !Ref StateTable
        DRAIN_FUNCTION: !Sub ${AWS::StackName}-drain

Resources:
  CoreLayer:
    Type: AWS::Serverless::LayerVersion
    Metadata:
      BuildMethod: makefile
      BuildArchitecture: x86_64
      WorkingDirectory: .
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
        - { AttributeName: closed_day, AttributeType: "N" }
        - { AttributeName: closed_at, AttributeType: "N" }
      KeySchema:
        - { AttributeName: pk, KeyType: HASH }
        - { AttributeName: sk, KeyType: RANGE }
      GlobalSecondaryIndexes:
        - IndexName: closed
          KeySchema:
            - { AttributeName: closed_day, KeyType: HASH }
            - { AttributeName: closed_at, KeyType: RANGE }
          Projection: { ProjectionType: ALL }
      TimeToLiveSpecification: { AttributeName: expires, Enabled: true }

  FailedEvents:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  # A function's failure destination never sees an event that its rule could not deliver.
  FailedEventsPolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref FailedEvents]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: { Service: events.amazonaws.com }
            Action: sqs:SendMessage
            Resource: !GetAtt FailedEvents.Arn
            Condition:
              # The rules refer to this queue, and their generated names may cut the stack's name short.
              ArnLike: { aws:SourceArn: !Sub "arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:rule/*" }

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

  # No other function is created or changed until it has found that no other stack serves these clusters.
  Preflight:
    Type: Custom::Preflight
    Properties:
      ServiceToken: !GetAtt PreflightFunction.Arn
      ServiceTimeout: 300
      Clusters: !Ref Clusters

  PreflightFunction:
    Type: AWS::Serverless::Function
    Properties:
      FunctionName: !Sub ${AWS::StackName}-preflight
      Description: Refuses a deployment whose clusters another stack serves.
      CodeUri: functions/preflight
      Timeout: 240
      VpcConfig: !Ref AWS::NoValue # it calls only AWS, and so needs no endpoint for CloudFormation
      Role: !GetAtt PreflightRole.Arn
      LoggingConfig: { LogGroup: !Ref PreflightLogs }

  DrainFunction:
    Type: AWS::Serverless::Function
    DependsOn: Preflight
    Properties:
      FunctionName: !Sub ${AWS::StackName}-drain
      Description: Cordons nodes, hands their pods over and evicts by the deadline.
      CodeUri: functions/drain
      Timeout: 900
      # It hands long work on to itself, which Lambda would stop at the 16th time.
      RecursiveLoop: !If [HasLoopDetection, Allow, !Ref AWS::NoValue]
      Role: !GetAtt DrainRole.Arn
      LoggingConfig: { LogGroup: !Ref DrainLogs }
      Environment:
        Variables:
          RECONCILE_FUNCTION: !Sub ${AWS::StackName}-reconcile
          PRE_DRAIN_FUNCTION: !Ref PreDrainFunctionArn
          PRE_DRAIN_SECONDS: !Ref PreDrainSeconds
          ALARM_TOPIC_ARN: !Ref AlarmTopic
          SLACK_SECRET_ARN: !Ref SlackSecretArn
      EventInvokeConfig:
        MaximumEventAgeInSeconds: 900
        DestinationConfig:
          OnFailure: { Type: SQS, Destination: !GetAtt FailedEvents.Arn }
      Events:
        Reclaim:
          Type: EventBridgeRule
          Properties:
            DeadLetterConfig: { Arn: !GetAtt FailedEvents.Arn }
            Pattern:
              source: [aws.ec2]
              detail-type:
                - EC2 Spot Instance Interruption Warning
                - EC2 Capacity Reservation Instance Interruption Warning
        TerminateHook:
          Type: EventBridgeRule
          Properties:
            DeadLetterConfig: { Arn: !GetAtt FailedEvents.Arn }
            Pattern:
              source: [aws.autoscaling]
              detail-type: [EC2 Instance-terminate Lifecycle Action]
        Down:
          Type: EventBridgeRule
          Properties:
            DeadLetterConfig: { Arn: !GetAtt FailedEvents.Arn }
            Pattern:
              source: [aws.ec2]
              detail-type: [EC2 Instance State-change Notification]
              detail:
                state: [stopping, stopped, shutting-down, terminated]
        Alarms: # for Slack. With no dead-letter queue, whose own alarm would come this way
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.cloudwatch]
              detail-type: [CloudWatch Alarm State Change]
              detail:
                alarmName: [{ prefix: !Sub "${AWS::StackName}-" }]

  CompensateFunction:
    Type: AWS::Serverless::Function
    DependsOn: Preflight
    Properties:
      FunctionName: !Sub ${AWS::StackName}-compensate
      Description: Buys the replacement, spot or else on-demand, and swaps it into the group.
      CodeUri: functions/compensate
      Timeout: 300
      Role: !GetAtt CompensateRole.Arn
      LoggingConfig: { LogGroup: !Ref CompensateLogs }
      Environment:
        Variables:
          RECONCILE_FUNCTION: !Sub ${AWS::StackName}-reconcile
      EventInvokeConfig:
        MaximumEventAgeInSeconds: 900
        DestinationConfig:
          OnFailure: { Type: SQS, Destination: !GetAtt FailedEvents.Arn }
      Events:
        Reclaim:
          Type: EventBridgeRule
          Properties:
            DeadLetterConfig: { Arn: !GetAtt FailedEvents.Arn }
            Pattern:
              source: [aws.ec2]
              detail-type:
                - EC2 Spot Instance Interruption Warning
                - EC2 Capacity Reservation Instance Interruption Warning
                - EC2 Instance Rebalance Recommendation
        Group:
          Type: EventBridgeRule
          Properties:
            DeadLetterConfig: { Arn: !GetAtt FailedEvents.Arn }
            Pattern:
              source: [aws.autoscaling]
              detail-type: [EC2 Instance-terminate Lifecycle Action, EC2 Instance Launch Unsuccessful]
        Down:
          Type: EventBridgeRule
          Properties:
            DeadLetterConfig: { Arn: !GetAtt FailedEvents.Arn }
            Pattern:
              source: [aws.ec2]
              detail-type: [EC2 Instance State-change Notification]
              detail:
                state: [shutting-down]
        Maintenance:
          Type: EventBridgeRule
          Properties:
            DeadLetterConfig: { Arn: !GetAtt FailedEvents.Arn }
            Pattern:
              source: [aws.health]
              detail-type: [AWS Health Event]
              detail:
                service: [EC2]
                eventTypeCategory: [scheduledChange]

  ReconcileFunction:
    Type: AWS::Serverless::Function
    DependsOn: Preflight
    Properties:
      FunctionName: !Sub ${AWS::StackName}-reconcile
      Description: Holds each pool's ratio, and finishes whatever was left half done.
      CodeUri: functions/reconcile
      Timeout: 600
      RecursiveLoop: !If [HasLoopDetection, Allow, !Ref AWS::NoValue]
      Role: !GetAtt ReconcileRole.Arn
      LoggingConfig: { LogGroup: !Ref ReconcileLogs }
      Environment:
        Variables:
          RECONCILE_FUNCTION: !Sub ${AWS::StackName}-reconcile
          OUTCOME_TOPIC_ARN: !Ref OutcomeTopic
          ALARM_TOPIC_ARN: !Ref AlarmTopic
          SLACK_SECRET_ARN: !Ref SlackSecretArn
          COMPENSATE_FUNCTION: !Ref CompensateFunction
          ADMIT_FUNCTION: !If [HasWebhook, !Ref AdmitFunction, ""]
          GUARD_FUNCTION: !If [HasGuard, !Ref GuardFunction, ""]
          ADMIT_API: !If [HasWebhook, !Ref WebhookApi, ""]
          GUARD_API: !If [HasGuard, !Ref GuardApi, ""]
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
        Audit: # also keeps functions in a VPC from going inactive, which they do after 14 idle days
          Type: Schedule
          Properties:
            Schedule: rate(15 minutes)
            Input: '{"action": "audit"}'

  # Deleted first, while the functions can still finish or undo their work. Created last, when it fits the
  # webhooks' throttles to the account's concurrency.
  WindDown:
    Type: Custom::WindDown
    DependsOn: DrainFunction # reconcile refers to it by name alone
    Properties:
      ServiceToken: !GetAtt ReconcileFunction.Arn
      ServiceTimeout: 720
      Stages: # so that it waits for them, and is updated when one comes or goes
        - !If [HasWebhook, !Ref WebhookApi.Stage, ""]
        - !If [HasGuard, !Ref GuardApi.Stage, ""]

  AdmitFunction:
    Type: AWS::Serverless::Function
    DependsOn: Preflight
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
      # Reconcile lowers both APIs' limits where a flood would take too many of the account's executions.
      DefaultRouteSettings: { ThrottlingRateLimit: 50, ThrottlingBurstLimit: 100 }

  WebhookSecret:
    Type: AWS::SecretsManager::Secret
    Condition: HasWebhook
    Properties:
      Description: Each cluster's secret webhook path is derived from this.
      GenerateSecretString: { PasswordLength: 48, ExcludePunctuation: true }

  GuardFunction:
    Type: AWS::Serverless::Function
    DependsOn: Preflight
    Condition: HasGuard
    Properties:
      FunctionName: !Sub ${AWS::StackName}-guard
      Description: Puts another tool's evictions off while the pods are handed over.
      CodeUri: functions/guard
      Timeout: 3
      MemorySize: 1769
      Role: !GetAtt GuardRole.Arn
      LoggingConfig: { LogGroup: !Ref GuardLogs }
      Environment:
        Variables:
          GUARD_SECRET_ARN: !Ref GuardSecret
      Events:
        Review:
          Type: HttpApi
          Properties:
            ApiId: !Ref GuardApi
            Method: POST
            Path: /guard/{cluster}/{secret}

  GuardApi:
    Type: AWS::Serverless::HttpApi
    Condition: HasGuard
    Properties:
      # A throttled eviction passes, and Karpenter sends 200 a second after a burst of 300.
      DefaultRouteSettings: { ThrottlingRateLimit: 200, ThrottlingBurstLimit: 350 }

  GuardSecret:
    Type: AWS::SecretsManager::Secret
    Condition: HasGuard
    Properties:
      Description: Each cluster's secret path to the guard is derived from this.
      GenerateSecretString: { PasswordLength: 48, ExcludePunctuation: true }

  PreflightLogs:
    Type: AWS::Logs::LogGroup
    Properties: { RetentionInDays: !Ref LogRetentionDays }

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

  GuardLogs:
    Type: AWS::Logs::LogGroup # also without the guard, since the dashboard names it
    Properties: { RetentionInDays: !Ref LogRetentionDays }

  # Permissions

  PreflightRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: sts:AssumeRole, Principal: { Service: lambda.amazonaws.com } }
      Policies:
        - PolicyName: preflight
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt PreflightLogs.Arn
              - Effect: Allow
                Action: [cloudformation:DescribeStacks, cloudformation:ListStacks] # both, to name no stack
                Resource: "*"
              - Effect: Allow
                Action: dynamodb:Query
                Resource: !GetAtt StateTable.Arn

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
                Action: secretsmanager:GetSecretValue
                Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:spotkeeper/kubeconfig/*
              - Effect: Allow
                Action:
                  - autoscaling:DescribeAutoScalingInstances
                  - ec2:DescribeSpotInstanceRequests
                  - elasticloadbalancing:DescribeInstanceHealth
                  - elasticloadbalancing:DescribeTargetHealth
                Resource: "*"
              - Sid: HandOnANoticeWhoseEventWasLost
                Effect: Allow
                Action: lambda:InvokeFunction
                Resource: !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-reconcile
              - Effect: Allow
                Action: sns:Publish
                Resource: !Ref AlarmTopic
              - !If
                - HasSlack
                - { Effect: Allow, Action: secretsmanager:GetSecretValue, Resource: !Ref SlackSecretArn }
                - !Ref AWS::NoValue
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
        - !Ref NodeRolesPolicy
        - !If [HasKmsKeys, !Ref KmsKeysPolicy, !Ref AWS::NoValue]
        - !If [HasImageParameters, !Ref ImageParametersPolicy, !Ref AWS::NoValue]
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
                Action:
                  - autoscaling:DescribeAutoScalingInstances
                  - autoscaling:DescribeInstanceRefreshes
                  - elasticloadbalancing:DescribeInstanceHealth
                  - elasticloadbalancing:DescribeTargetHealth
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
        - !Ref NodeRolesPolicy
        - !If [HasKmsKeys, !Ref KmsKeysPolicy, !Ref AWS::NoValue]
        - !If [HasImageParameters, !Ref ImageParametersPolicy, !Ref AWS::NoValue]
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
                Action: secretsmanager:GetSecretValue
                Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:spotkeeper/kubeconfig/*
              - Effect: Allow
                Action:
                  - autoscaling:DescribeAutoScalingInstances
                  - autoscaling:DescribeInstanceRefreshes
                  - lambda:GetAccountSettings
                  - pricing:GetProducts
                Resource: "*"
              - Sid: UpdateTwinsThatConnectMade
                Effect: Allow
                Action: [eks:UpdateNodegroupConfig, eks:UpdateNodegroupVersion]
                Resource: !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:nodegroup/*
                Condition:
                  StringEquals: { aws:ResourceTag/spotkeeper.io/made-by: connect }
              - Sid: AuditTheOtherFunctions
                Effect: Allow
                Action: lambda:InvokeFunction
                Resource:
                  - !GetAtt CompensateFunction.Arn
                  - !If [HasWebhook, !GetAtt AdmitFunction.Arn, !Ref AWS::NoValue]
                  - !If [HasGuard, !GetAtt GuardFunction.Arn, !Ref AWS::NoValue]
              - !If
                - HasWebhook
                - Sid: ThrottleTheWebhook
                  Effect: Allow
                  Action: [apigateway:GET, apigateway:PATCH]
                  Resource: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}::/apis/${WebhookApi}/stages/*
                - !Ref AWS::NoValue
              - !If
                - HasGuard
                - Sid: ThrottleTheGuard
                  Effect: Allow
                  Action: [apigateway:GET, apigateway:PATCH]
                  Resource: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}::/apis/${GuardApi}/stages/*
                - !Ref AWS::NoValue
              - Effect: Allow
                Action: dynamodb:DeleteItem
                Resource: !GetAtt StateTable.Arn
              - Effect: Allow
                Action: dynamodb:Query
                Resource: !Sub ${StateTable.Arn}/index/closed
              - Effect: Allow
                Action: sns:Publish
                Resource: [!Ref OutcomeTopic, !Ref AlarmTopic]
              - Sid: RemoveOurHookWhenTheStackIsDeleted
                Effect: Allow
                Action: autoscaling:DeleteLifecycleHook
                Resource: !Sub arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*
                Condition:
                  StringEqualsIgnoreCase:
                    aws:ResourceTag/spotkeeper.io/managed: !FindInMap [Tag, Managed, Spellings]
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
                Resource:
                  - !Ref WebhookSecret
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:spotkeeper/admit-kubeconfig/*
              - Effect: Allow
                Action: [dynamodb:PutItem, dynamodb:UpdateItem]
                Resource: !GetAtt StateTable.Arn
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: ["share#*"]

  GuardRole:
    Type: AWS::IAM::Role
    Condition: HasGuard
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: sts:AssumeRole, Principal: { Service: lambda.amazonaws.com } }
      ManagedPolicyArns:
        - !Ref ClusterEntryPolicy
        - !If [InVpc, !Ref VpcPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: guard
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt GuardLogs.Arn
              - Effect: Allow
                Action: secretsmanager:GetSecretValue
                Resource:
                  - !Ref GuardSecret
                  - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:spotkeeper/guard-kubeconfig/*
              - Sid: FindANodesPool
                Effect: Allow
                Action:
                  - autoscaling:DescribeAutoScalingGroups
                  - autoscaling:DescribeAutoScalingInstances
                  - ec2:DescribeInstances
                Resource: "*"
              - Effect: Allow
                Action: dynamodb:Query
                Resource: !GetAtt StateTable.Arn
              - Effect: Allow
                Action: lambda:InvokeFunction
                Resource: !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-drain

  # For `drill --real`. No function can use it.
  DrillRole:
    Type: AWS::IAM::Role
    Condition: HasFis
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal: { Service: fis.amazonaws.com }
            Condition:
              StringEquals: { aws:SourceAccount: !Ref AWS::AccountId }
              ArnLike: { aws:SourceArn: !Sub "arn:${AWS::Partition}:fis:${AWS::Region}:${AWS::AccountId}:experiment/*" }
      Policies:
        - PolicyName: drill
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ec2:SendSpotInstanceInterruptions
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
              - { Effect: Allow, Action: ec2:DescribeInstances, Resource: "*" } # to find its target
              - Sid: InterruptOnlyNodes # those that have our tag, or one that EKS or Karpenter gives
                Effect: Deny
                Action: ec2:SendSpotInstanceInterruptions
                Resource: "*"
                Condition:
                  "Null":
                    aws:ResourceTag/spotkeeper.io/managed: "true"
                    aws:ResourceTag/aws:eks:cluster-name: "true"
                    aws:ResourceTag/eks:cluster-name: "true"
                    aws:ResourceTag/eks:eks-cluster-name: "true"
                    aws:ResourceTag/karpenter.sh/nodepool: "true"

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
              - ec2:DescribeSpotInstanceRequests
              - ec2:DescribeSpotPriceHistory
              - ec2:DescribeSubnets
              - eks:DescribeNodegroup
              - elasticloadbalancing:DescribeInstanceHealth
              - elasticloadbalancing:DescribeLoadBalancers
              - elasticloadbalancing:DescribeTargetGroups
              - elasticloadbalancing:DescribeTargetHealth
            Resource: "*"
          - Effect: Allow
            Action: dynamodb:UpdateItem
            Resource: !GetAtt StateTable.Arn
          - Sid: HandOnWorkThatOutlastsAnExecution
            Effect: Allow
            Action: lambda:InvokeFunction
            Resource: !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-reconcile
          - Sid: ChangeOnlyManagedGroups
            Effect: Allow
            Action:
              - autoscaling:AttachInstances
              - autoscaling:CompleteLifecycleAction
              - autoscaling:DetachInstances
              - autoscaling:RecordLifecycleActionHeartbeat
              - autoscaling:ResumeProcesses
              - autoscaling:SetDesiredCapacity
              - autoscaling:SetInstanceProtection
              - autoscaling:SuspendProcesses
            Resource: !Sub arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*
            Condition:
              StringEqualsIgnoreCase:
                aws:ResourceTag/spotkeeper.io/managed: !FindInMap [Tag, Managed, Spellings]
          - Sid: RaiseTheMaximum
            Effect: Allow
            Action: autoscaling:UpdateAutoScalingGroup
            Resource: !Sub arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*
            Condition:
              StringEqualsIgnoreCase:
                aws:ResourceTag/spotkeeper.io/managed: !FindInMap [Tag, Managed, Spellings]
              # A launch configuration would bring its own role, which PassRole might not be asked about.
              "Null": { autoscaling:LaunchConfigurationName: "true", autoscaling:MinSize: "true" }
          # Before an update, Auto Scaling may try the group's launch template in our name, without our tag.
          - Sid: PassAutoScalingsDryRun
            Effect: Allow
            Action: ec2:RunInstances
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
            Condition:
              Bool: { aws:ViaAWSService: "true" }
          - Sid: LaunchOnlyManagedInstances
            Effect: Allow
            Action: [ec2:CreateFleet, ec2:RunInstances]
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
            Condition:
              StringEquals: { aws:RequestTag/spotkeeper.io/managed: "true" }
          # Every launch also needs the instance, above. A list here would fail on the next kind of resource.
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
          - Sid: ResolveAwsImageAliases
            Effect: Allow
            Action: ssm:GetParameters
            Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/*

  # Each list of ARNs has a policy of its own, since a policy holds 6,144 characters and a parameter 4,096.
  NodeRolesPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: iam:PassRole
            Resource: !Ref NodeRoleArns
            Condition:
              StringEquals: { iam:PassedToService: [ec2.amazonaws.com, ec2.amazonaws.com.cn] }

  KmsKeysPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasKmsKeys
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - kms:CreateGrant
              - kms:Decrypt
              - kms:DescribeKey
              - kms:GenerateDataKeyWithoutPlaintext
              - kms:ReEncryptFrom
              - kms:ReEncryptTo
            Resource: !Ref KmsKeyArns
            Condition: # this suffix holds in China too
              StringEquals: { kms:ViaService: !Sub "ec2.${AWS::Region}.amazonaws.com" }

  ImageParametersPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasImageParameters
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: ssm:GetParameters, Resource: !Ref ImageParameterArns }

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

  # Alarms. Only a silent scheduler alarms on missing data: most metrics are absent when all is well.
  # One-off failures look back five minutes, so that a sample that arrives late still counts.

  CompensationFailedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-compensation-failed
      AlarmDescription: !Sub >-
        A node is going away and no replacement could be bought. The dashboard names the pool, the instance
        and the reason. spotkeeper keeps trying; allow more instance types or on-demand, or raise the quota.
        Runbook: ${DocsUrl}/runbook.md#compensation-failed
      Namespace: spotkeeper
      MetricName: CompensationFailed
      Dimensions: [{ Name: service, Value: !Ref AWS::StackName }]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  CapacityShortAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-capacity-short
      AlarmDescription: !Sub >-
        A pool has been short of nodes for ten minutes, and launches still fail. `spotkeeper status` shows
        which pool and why.
        Runbook: ${DocsUrl}/runbook.md#capacity-short
      Namespace: spotkeeper
      MetricName: CapacityShort
      Dimensions: [{ Name: service, Value: !Ref AWS::StackName }]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 12
      DatapointsToAlarm: 10
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  DeadlineMissedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-deadline-missed
      AlarmDescription: !Sub >-
        Pods were still on a node when its notice ran out. `spotkeeper status INSTANCE` gives the timeline and
        the verdict on each pod.
        Runbook: ${DocsUrl}/runbook.md#deadline-missed
      Namespace: spotkeeper
      MetricName: DeadlineMissed
      Dimensions: [{ Name: service, Value: !Ref AWS::StackName }]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  WorkloadDownAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-workload-down
      AlarmDescription: !Sub >-
        A node's departure left a workload with no serving replica. The dashboard names the workload, and
        `spotkeeper status INSTANCE` says for how long.
        Runbook: ${DocsUrl}/runbook.md#workload-down
      Namespace: spotkeeper
      MetricName: WorkloadsDown
      Dimensions: [{ Name: service, Value: !Ref AWS::StackName }]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  BudgetAtRiskAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-budget-at-risk
      AlarmDescription: !Sub >-
        A disruption budget holds a pod on a node that has to go, and will be overridden. A message on this
        topic, and the dashboard's errors, name the budget and the time.
        Runbook: ${DocsUrl}/runbook.md#budget-at-risk
      Namespace: spotkeeper
      MetricName: BudgetsAtRisk
      Dimensions: [{ Name: service, Value: !Ref AWS::StackName }]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  ClusterUnreachableAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-cluster-unreachable
      AlarmDescription: !Sub >-
        The functions cannot reach or use a cluster, so its nodes would go undrained. `spotkeeper doctor`
        names the cause; `spotkeeper connect CLUSTER` mends access.
        Runbook: ${DocsUrl}/runbook.md#cluster-unreachable
      Namespace: spotkeeper
      MetricName: ClusterUnreachable
      Dimensions: [{ Name: service, Value: !Ref AWS::StackName }]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  ChecksFailedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-checks-failed
      AlarmDescription: !Sub >-
        The set-up would not survive the next interruption. `spotkeeper doctor` names the cause and the fix.
        Runbook: ${DocsUrl}/runbook.md#checks-failed
      Namespace: spotkeeper
      MetricName: ChecksFailed
      Dimensions: [{ Name: service, Value: !Ref AWS::StackName }]
      Statistic: Maximum
      Period: 900
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore # between two audits, the last one holds
      AlarmActions: [!Ref AlarmTopic]

  PoolErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-pool-errors
      AlarmDescription: !Sub >-
        A pool has a bad setting, or work on it keeps failing. The dashboard lists the errors by pool.
        Runbook: ${DocsUrl}/runbook.md#pool-errors
      Namespace: spotkeeper
      MetricName: PoolErrors
      Dimensions: [{ Name: service, Value: !Ref AWS::StackName }]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  GuardErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-guard-errors
      AlarmDescription: !Sub >-
        The guard failed and let evictions pass, so pods may have stopped before their successors served. The
        dashboard's errors name the cluster and the cause.
        Runbook: ${DocsUrl}/runbook.md#guard-errors
      Namespace: spotkeeper
      MetricName: GuardErrors
      Dimensions: [{ Name: service, Value: !Ref AWS::StackName }]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  RatioDriftAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-ratio-drift
      AlarmDescription: !Sub >-
        A pool has been off its on-demand ratio, or on its fallback, for an hour. `spotkeeper status` says
        what holds it back.
        Runbook: ${DocsUrl}/runbook.md#ratio-drift
      Namespace: spotkeeper
      MetricName: RatioDrift
      Dimensions: [{ Name: service, Value: !Ref AWS::StackName }]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 60
      DatapointsToAlarm: 55
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  HeadroomShortAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-headroom-short
      AlarmDescription: !Sub >-
        A pool has lacked some of its headroom for half an hour, so an interruption may leave a gap.
        Runbook: ${DocsUrl}/runbook.md#headroom-short
      Namespace: spotkeeper
      MetricName: HeadroomShort
      Dimensions: [{ Name: service, Value: !Ref AWS::StackName }]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 30
      DatapointsToAlarm: 28
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-dead-letters
      AlarmDescription: !Sub >-
        An event was not handled, and lies in the queue ${FailedEvents.QueueName}. Read it for the error, then
        purge the queue to clear this alarm.
        Runbook: ${DocsUrl}/runbook.md#dead-letters
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{ Name: QueueName, Value: !GetAtt FailedEvents.QueueName }]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  ThrottledAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-throttled
      AlarmDescription: !Sub >-
        Notices waited because the account ran out of Lambda concurrency. Raise the quota, or cap the
        account's other functions.
        Runbook: ${DocsUrl}/runbook.md#throttled
      Metrics:
        - Id: drain
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: AWS/Lambda
              MetricName: Throttles
              Dimensions: [{ Name: FunctionName, Value: !Ref DrainFunction }]
            Stat: Sum
            Period: 60
        - Id: compensate
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: AWS/Lambda
              MetricName: Throttles
              Dimensions: [{ Name: FunctionName, Value: !Ref CompensateFunction }]
            Stat: Sum
            Period: 60
        - { Id: total, Expression: SUM(METRICS()), Label: Throttles }
      EvaluationPeriods: 5
      DatapointsToAlarm: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref AlarmTopic]

  SchedulerSilentAlarm:
    Type: AWS::CloudWatch::Alarm
    DependsOn: WindDown # or it would go off for the minutes in which the functions are still being made
    Properties:
      AlarmName: !Sub ${AWS::StackName}-scheduler-silent
      AlarmDescription: !Sub >-
        No reconcile has finished for ten minutes, so nothing holds the ratio, repairs lost events or feeds
        the other alarms. Look at the schedule and the logs of ${AWS::StackName}-reconcile.
        Runbook: ${DocsUrl}/runbook.md#scheduler-silent
      Namespace: spotkeeper
      MetricName: ReconcileRuns
      Dimensions: [{ Name: service, Value: !Ref AWS::StackName }]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: [!Ref AlarmTopic]

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region} # an account's regions share one list of dashboards
      DashboardBody: !Sub |
        {"start": "-PT12H", "widgets": [
          {"type": "metric", "x": 0, "y": 0, "width": 6, "height": 6, "properties":
            {"title": "Failed compensations", "region": "${AWS::Region}", "view": "singleValue", "stat": "Sum", "period": 60, "setPeriodToTimeRange": true,
             "metrics": [
              ["spotkeeper", "CompensationFailed", "service", "${AWS::StackName}", {"label": "failed", "color": "#d62728"}],
              ["spotkeeper", "Notices", "service", "${AWS::StackName}", {"label": "notices"}]]}},
          {"type": "log", "x": 6, "y": 0, "width": 18, "height": 6, "properties":
            {"title": "Failed compensations: which pool, which instance, why", "region": "${AWS::Region}", "view": "table",
             "query": "SOURCE '${CompensateLogs}' | SOURCE '${ReconcileLogs}' | filter message = 'compensation_failed' | fields @timestamp, pool, instance_id, reason | sort @timestamp desc | limit 50"}},
          {"type": "metric", "x": 0, "y": 6, "width": 6, "height": 6, "properties":
            {"title": "What was lost", "region": "${AWS::Region}", "view": "singleValue", "stat": "Sum", "period": 60, "setPeriodToTimeRange": true,
             "metrics": [
              ["spotkeeper", "WorkloadsDown", "service", "${AWS::StackName}", {"label": "workloads down", "color": "#d62728"}],
              ["spotkeeper", "ReplicaSecondsLost", "service", "${AWS::StackName}", {"label": "replica-seconds lost"}],
              ["spotkeeper", "PodsKilled", "service", "${AWS::StackName}", {"label": "pods killed before exiting"}],
              ["spotkeeper", "PodsCutOff", "service", "${AWS::StackName}", {"label": "pods stopped with no successor"}],
              ["spotkeeper", "DeadlineMissed", "service", "${AWS::StackName}", {"label": "deadlines missed"}]]}},
          {"type": "log", "x": 6, "y": 6, "width": 18, "height": 6, "properties":
            {"title": "Who lost what, and where", "region": "${AWS::Region}", "view": "table",
             "query": "SOURCE '${DrainLogs}' | SOURCE '${ReconcileLogs}' | filter message in ['workload_loss', 'pods_cut_off', 'deadline_missed'] | fields @timestamp, message, pool, instance_id, node, workload, loss, outcome | sort @timestamp desc | limit 50"}},
          {"type": "alarm", "x": 0, "y": 12, "width": 24, "height": 3, "properties":
            {"title": "Alarms", "sortBy": "stateUpdatedTimestamp",
             "alarms": [
              "${CompensationFailedAlarm.Arn}", "${CapacityShortAlarm.Arn}", "${DeadlineMissedAlarm.Arn}",
              "${ClusterUnreachableAlarm.Arn}", "${ChecksFailedAlarm.Arn}", "${PoolErrorsAlarm.Arn}",
              "${RatioDriftAlarm.Arn}", "${DeadLettersAlarm.Arn}", "${ThrottledAlarm.Arn}",
              "${SchedulerSilentAlarm.Arn}", "${WorkloadDownAlarm.Arn}", "${BudgetAtRiskAlarm.Arn}",
              "${GuardErrorsAlarm.Arn}", "${HeadroomShortAlarm.Arn}"]}},
          {"type": "metric", "x": 0, "y": 15, "width": 8, "height": 6, "properties":
            {"title": "Seconds from the notice, at worst", "region": "${AWS::Region}", "stat": "Maximum", "period": 60, "annotations": {"horizontal": [{"label": "last call", "value": 87}, {"label": "last call, with a successor starting", "value": 102}, {"label": "spot deadline", "value": 120}]},
             "metrics": [
              ["spotkeeper", "SecondsToCordon", "service", "${AWS::StackName}", {"label": "to the cordon"}],
              ["spotkeeper", "SecondsToReplacement", "service", "${AWS::StackName}", {"label": "to a running instance"}],
              ["spotkeeper", "SecondsToReady", "service", "${AWS::StackName}", {"label": "to a Ready node"}],
              ["spotkeeper", "SecondsToServe", "service", "${AWS::StackName}", {"label": "until its pods serve elsewhere"}],
              ["spotkeeper", "SecondsToEmpty", "service", "${AWS::StackName}", {"label": "to an empty node"}]]}},
          {"type": "metric", "x": 8, "y": 15, "width": 8, "height": 6, "properties":
            {"title": "Notices and purchases", "region": "${AWS::Region}", "stat": "Sum", "period": 300,
             "metrics": [
              ["spotkeeper", "Notices", "service", "${AWS::StackName}", {"label": "notices"}],
              ["spotkeeper", "SpotBought", "service", "${AWS::StackName}", {"label": "bought spot"}],
              ["spotkeeper", "OnDemandBought", "service", "${AWS::StackName}", {"label": "bought on-demand"}]]}},
          {"type": "metric", "x": 16, "y": 15, "width": 8, "height": 6, "properties":
            {"title": "Shortage by pool", "region": "${AWS::Region}", "stat": "Maximum", "period": 300,
             "metrics": [
              ["spotkeeper", "CapacityShort", "service", "${AWS::StackName}", {"label": "nodes missing, worst pool"}],
              ["spotkeeper", "HeadroomShort", "service", "${AWS::StackName}", {"label": "nodes of headroom missing, worst pool"}],
              [{"id": "failed", "label": "${!PROP('Dim.pool')} failed", "expression": "SEARCH('{spotkeeper,pool,service} service=\"${AWS::StackName}\" MetricName=\"CompensationFailed\"', 'Sum', 300)"}]]}},
          {"type": "metric", "x": 0, "y": 21, "width": 8, "height": 6, "properties":
            {"title": "On-demand nodes: target and actual", "region": "${AWS::Region}", "period": 300,
             "metrics": [
              [{"id": "target", "label": "${!PROP('Dim.pool')} target", "expression": "SEARCH('{spotkeeper,pool,service} service=\"${AWS::StackName}\" MetricName=\"OnDemandTarget\"', 'Average', 300)"}],
              [{"id": "actual", "label": "${!PROP('Dim.pool')} actual", "expression": "SEARCH('{spotkeeper,pool,service} service=\"${AWS::StackName}\" MetricName=\"OnDemandActual\"', 'Average', 300)"}]]}},
          {"type": "metric", "x": 8, "y": 21, "width": 8, "height": 6, "properties":
            {"title": "Workloads' pods on spot: declared and actual", "region": "${AWS::Region}", "period": 300,
             "metrics": [
              [{"id": "declared", "label": "${!PROP('Dim.cluster')} declared", "expression": "SEARCH('{spotkeeper,cluster,service} service=\"${AWS::StackName}\" MetricName=\"SpotPodsTarget\"', 'Average', 300)"}],
              [{"id": "actual", "label": "${!PROP('Dim.cluster')} actual", "expression": "SEARCH('{spotkeeper,cluster,service} service=\"${AWS::StackName}\" MetricName=\"SpotPodsActual\"', 'Average', 300)"}]]}},
          {"type": "metric", "x": 16, "y": 21, "width": 8, "height": 6, "properties":
            {"title": "Estimated savings, USD an hour", "region": "${AWS::Region}", "stat": "Average", "period": 900,
             "metrics": [
              ["spotkeeper", "SavingsPerHour", "service", "${AWS::StackName}", {"label": "against all on-demand"}]]}},
          {"type": "log", "x": 0, "y": 27, "width": 12, "height": 6, "properties":
            {"title": "Pools that are not at rest", "region": "${AWS::Region}", "view": "table",
             "query": "SOURCE '${ReconcileLogs}' | filter message = 'pool_standing' | stats latest(state) as standing, latest(reason) as why, max(@timestamp) as seen by pool"}},
          {"type": "log", "x": 12, "y": 27, "width": 12, "height": 6, "properties":
            {"title": "Workloads off their spot share", "region": "${AWS::Region}", "view": "table",
             "query": "SOURCE '${ReconcileLogs}' | filter message = 'share_not_met' | stats latest(reason) as why, max(@timestamp) as seen by cluster, workload"}},
          {"type": "log", "x": 0, "y": 33, "width": 24, "height": 6, "properties":
            {"title": "Other tools' drains that the guard put off", "region": "${AWS::Region}", "view": "table",
             "query": "SOURCE '${GuardLogs}' | filter message = 'evictions_deferred' | fields @timestamp, node, drainer | sort @timestamp desc | limit 50"}},
          {"type": "log", "x": 0, "y": 39, "width": 24, "height": 6, "properties":
            {"title": "Errors", "region": "${AWS::Region}", "view": "table",
             "query": "SOURCE '${DrainLogs}' | SOURCE '${CompensateLogs}' | SOURCE '${ReconcileLogs}' | SOURCE '${GuardLogs}' | filter level = 'ERROR' | stats count(*) as times, max(@timestamp) as seen by message, cluster, pool, reason | sort seen desc | limit 50"}}
        ]}

Outputs:
  Version: { Value: 0.2.0 }
  Clusters: { Value: !Ref Clusters } # during an update, what other stacks must leave free for a rollback
  DrainFunction: { Value: !Ref DrainFunction }
  CompensateFunction: { Value: !Ref CompensateFunction }
  ReconcileFunction: { Value: !Ref ReconcileFunction }
  DrainRoleArn: { Value: !GetAtt DrainRole.Arn }
  ReconcileRoleArn: { Value: !GetAtt ReconcileRole.Arn }
  TableName: { Value: !Ref StateTable }
  FailedEventsUrl: { Value: !Ref FailedEvents }
  AlarmTopicArn: { Value: !Ref AlarmTopic }
  OutcomeTopicArn: { Value: !Ref OutcomeTopic }
  DrillRoleArn: { Condition: HasFis, Value: !GetAtt DrillRole.Arn }
  DashboardName: { Value: !Ref Dashboard }
  AdmitFunction: { Condition: HasWebhook, Value: !Ref AdmitFunction }
  AdmitRoleArn: { Condition: HasWebhook, Value: !GetAtt AdmitRole.Arn }
  WebhookSecretArn: { Condition: HasWebhook, Value: !Ref WebhookSecret }
  WebhookApiId: { Condition: HasWebhook, Value: !Ref WebhookApi }
  WebhookUrl:
    Condition: HasWebhook
    Value: !Sub https://${WebhookApi}.execute-api.${AWS::Region}.${AWS::URLSuffix}
  GuardFunction: { Condition: HasGuard, Value: !Ref GuardFunction }
  GuardRoleArn: { Condition: HasGuard, Value: !GetAtt GuardRole.Arn }
  GuardSecretArn: { Condition: HasGuard, Value: !Ref GuardSecret }
  GuardApiId: { Condition: HasGuard, Value: !Ref GuardApi }
  GuardUrl:
    Condition: HasGuard
    Value: !Sub https://${GuardApi}.execute-api.${AWS::Region}.${AWS::URLSuffix}
