AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Beckon turns tracker events into work for AI agents.

Parameters:
  AlarmEmail:
    Type: String
    Default: ""
    Description: E-mail address for alarm notifications. AWS sends it a confirmation link.
  Jira:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Whether to deploy the function and route that receive Jira webhooks.
  Linear:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Whether to deploy the function and route that receive Linear webhooks.
  Notion:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Whether to deploy the function and route that receive Notion webhooks.
  GitHub:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Whether to deploy the function and route that receive GitHub webhooks.
  GitLab:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Whether to deploy the function and route that receive GitLab webhooks.
  Figma:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Whether to deploy the function and route that receive Figma webhooks.
  Slack:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Whether to deploy the function and route that receive Slack webhooks.
  Teams:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Whether to deploy the function and route that receive Teams webhooks.
  Endpoints:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Whether to deploy the function and routes for generic, records and eventbridge connections.
  Architecture:
    Type: String
    Default: x86_64
    AllowedValues: [x86_64, arm64]
  Concurrency:
    Type: Number
    Default: 2
    MinValue: 2
    MaxValue: 1000
    Description: Maximum concurrent invocations of each of the three queue consumers. The default suits a Lambda concurrency quota of 10.
  DeliveryDays:
    Type: Number
    Default: 14
    MinValue: 7
    MaxValue: 30
    Description: Retention of received events, in days.
  WorkDays:
    Type: Number
    Default: 90
    MinValue: 30
    MaxValue: 3650
    Description: Retention of finished tasks, runs and jobs, and of requests and reports, in days.
  LogDays:
    Type: Number
    Default: 30
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 180, 365, 731, 1827, 3653]
    Description: Retention of the functions' logs, in days.
  DomainName:
    Type: String
    Default: ""
    Description: Custom domain name, such as beckon.example.com.
  CertificateArn:
    Type: String
    Default: ""
    Description: ARN of the ACM certificate for DomainName, in this region.
  Dashboard:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Whether to create a CloudWatch dashboard, which costs 3 dollars a month.
  TableSuffix:
    Type: String
    Default: ""
    AllowedPattern: "[A-Za-z0-9_.-]*"
    Description: After a point-in-time restore, the suffix that the restored table's name adds to the original table's name.
  EventPattern:
    Type: String
    Default: ""
    Description: An EventBridge pattern, as JSON. Events on the default bus that match it can fire rules.

Rules:
  DomainHasCertificate:
    RuleCondition: !Not [!Equals [!Ref DomainName, ""]]
    Assertions: [{Assert: !Not [!Equals [!Ref CertificateArn, ""]], AssertDescription: DomainName needs a CertificateArn.}]

Conditions:
  TakesJira: !Equals [!Ref Jira, "true"]
  TakesLinear: !Equals [!Ref Linear, "true"]
  TakesNotion: !Equals [!Ref Notion, "true"]
  TakesGitHub: !Equals [!Ref GitHub, "true"]
  TakesGitLab: !Equals [!Ref GitLab, "true"]
  TakesFigma: !Equals [!Ref Figma, "true"]
  TakesSlack: !Equals [!Ref Slack, "true"]
  TakesTeams: !Equals [!Ref Teams, "true"]
  TakesEndpoints: !Equals [!Ref Endpoints, "true"]
  HasAlarmEmail: !Not [!Equals [!Ref AlarmEmail, ""]]
  HasDomain: !And [!Not [!Equals [!Ref DomainName, ""]], !Not [!Equals [!Ref CertificateArn, ""]]]
  HasDashboard: !Equals [!Ref Dashboard, "true"]
  HasEventPattern: !Not [!Equals [!Ref EventPattern, ""]]

Globals:
  Function:
    Runtime: provided.al2023
    Handler: bootstrap
    Architectures: [!Ref Architecture]
    MemorySize: 256
    Timeout: 28
    LoggingConfig:
      LogGroup: !Ref Logs
      # Lambda's three platform log records per invocation would double the cost of logging.
      LogFormat: JSON
      SystemLogLevel: WARN
    Environment:
      Variables:
        BECKON_TABLE: !Sub ${Table}${TableSuffix}
        BECKON_DELIVERY_DAYS: !Ref DeliveryDays
        BECKON_WORK_DAYS: !Ref WorkDays
        BECKON_BUCKET: !Ref Bucket
        BECKON_KEY: !GetAtt Key.Arn
        BECKON_BUS: !Ref Bus
        BECKON_EVENTS_QUEUE: !Ref EventsQueue
        BECKON_EVENTS_DEAD_QUEUE: !Ref EventsDeadQueue
        BECKON_WORK_QUEUE: !Ref WorkQueue
        BECKON_WORK_DEAD_QUEUE: !Ref WorkDeadQueue
        BECKON_DECIDE_QUEUE: !Ref DecideQueue
        BECKON_DECIDE_DEAD_QUEUE: !Ref DecideDeadQueue

Resources:
  # Data. The table, the bucket and the key are retained when the stack is deleted.

  Table:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      SSESpecification: {SSEEnabled: true}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}
      TimeToLiveSpecification: {AttributeName: ttl, Enabled: true}
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
        - {AttributeName: wake_pk, AttributeType: S}
        - {AttributeName: wake_sk, AttributeType: S}
        - {AttributeName: state_pk, AttributeType: S}
        - {AttributeName: state_sk, AttributeType: S}
        - {AttributeName: rule_pk, AttributeType: S}
        - {AttributeName: rule_sk, AttributeType: S}
        - {AttributeName: ticket_pk, AttributeType: S}
        - {AttributeName: ticket_sk, AttributeType: S}
      KeySchema: [{AttributeName: pk, KeyType: HASH}, {AttributeName: sk, KeyType: RANGE}]
      GlobalSecondaryIndexes:
        - IndexName: wake
          KeySchema: [{AttributeName: wake_pk, KeyType: HASH}, {AttributeName: wake_sk, KeyType: RANGE}]
          Projection: {ProjectionType: KEYS_ONLY}
        - IndexName: state
          KeySchema: [{AttributeName: state_pk, KeyType: HASH}, {AttributeName: state_sk, KeyType: RANGE}]
          Projection: {ProjectionType: KEYS_ONLY}
        - IndexName: rule
          KeySchema: [{AttributeName: rule_pk, KeyType: HASH}, {AttributeName: rule_sk, KeyType: RANGE}]
          Projection: {ProjectionType: KEYS_ONLY}
        - IndexName: ticket
          KeySchema: [{AttributeName: ticket_pk, KeyType: HASH}, {AttributeName: ticket_sk, KeyType: RANGE}]
          Projection: {ProjectionType: KEYS_ONLY}

  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration: [{ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}}]
      PublicAccessBlockConfiguration:
        {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}
      LifecycleConfiguration:
        Rules: [{Status: Enabled, ExpirationInDays: 30}]

  Key:
    Type: AWS::KMS::Key
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Description: Wraps the keys of Beckon's connection secrets.
      EnableKeyRotation: true

  AdminToken:
    Type: AWS::SecretsManager::Secret
    Properties:
      Description: Beckon's first admin token.
      GenerateSecretString: {PasswordLength: 48, ExcludePunctuation: true}

  Bus:
    Type: AWS::Events::EventBus
    Properties:
      Name: !Ref AWS::StackName

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogDays

  # Queues. The visibility timeout is six times the consumer's timeout. A dead-lettered message keeps its enqueue
  # timestamp, so each source queue's retention is two days shorter than its dead-letter queue's.

  EventsQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1036800
      VisibilityTimeout: 180
      RedrivePolicy: {deadLetterTargetArn: !GetAtt EventsDeadQueue.Arn, maxReceiveCount: 8}

  EventsDeadQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600

  WorkQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1036800
      VisibilityTimeout: 360
      RedrivePolicy: {deadLetterTargetArn: !GetAtt WorkDeadQueue.Arn, maxReceiveCount: 8}

  WorkDeadQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600

  DecideQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1036800
      VisibilityTimeout: 360
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DecideDeadQueue.Arn, maxReceiveCount: 8}

  DecideDeadQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600

  # EventBridge as a source. Beckon's own lifecycle events are excluded, to prevent loops.

  BusRule:
    Type: AWS::Events::Rule
    Properties:
      EventBusName: !Ref Bus
      EventPattern: {source: [{anything-but: beckon}]}
      Targets: [{Id: events, Arn: !GetAtt EventsQueue.Arn}]

  DefaultBusRule:
    Type: AWS::Events::Rule
    Condition: HasEventPattern
    Properties:
      EventPattern: !Ref EventPattern
      Targets: [{Id: events, Arn: !GetAtt EventsQueue.Arn}]

  # Only these two rules may send: another could use an input transformer to forge a tracker's delivery.
  EventsQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref EventsQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt EventsQueue.Arn
            Condition:
              ArnEquals:
                aws:SourceArn:
                  - !GetAtt BusRule.Arn
                  - !If [HasEventPattern, !GetAtt DefaultBusRule.Arn, !GetAtt BusRule.Arn]

  # Functions. The consumers' concurrency is capped so that a backlog cannot starve ingress.

  Matcher:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: rust-cargolambda, BuildProperties: {Binary: matcher}}
    Properties:
      CodeUri: functions
      Role: !GetAtt MatcherRole.Arn
      Timeout: 30
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt EventsQueue.Arn
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: !Ref Concurrency}

  Worker:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: rust-cargolambda, BuildProperties: {Binary: worker}}
    Properties:
      CodeUri: functions
      Role: !GetAtt WorkerRole.Arn
      Timeout: 60
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt WorkQueue.Arn
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: !Ref Concurrency}

  Decider:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: rust-cargolambda, BuildProperties: {Binary: decide}}
    Properties:
      CodeUri: functions
      Role: !GetAtt DecideRole.Arn
      Timeout: 60
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt DecideQueue.Arn
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: !Ref Concurrency}

  Tick:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: rust-cargolambda, BuildProperties: {Binary: tick}}
    Properties:
      CodeUri: functions
      Role: !GetAtt TickRole.Arn
      Timeout: 55
      Events:
        EveryMinute:
          Type: ScheduleV2
          Properties:
            ScheduleExpression: rate(1 minute)
            # No retries: the next tick processes everything that is still due.
            RetryPolicy: {MaximumRetryAttempts: 0}

  Api:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: rust-cargolambda, BuildProperties: {Binary: api}}
    Properties:
      CodeUri: functions
      Role: !GetAtt ApiRole.Arn
      Environment:
        Variables:
          BECKON_ADMIN_SECRET: !Ref AdminToken

  AgentApi:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: rust-cargolambda, BuildProperties: {Binary: agent-api}}
    Properties:
      CodeUri: functions
      Role: !GetAtt AgentApiRole.Arn

  # HTTP API.

  Gateway:
    Type: AWS::ApiGatewayV2::Api
    Properties:
      Name: !Ref AWS::StackName
      ProtocolType: HTTP

  Stage:
    Type: AWS::ApiGatewayV2::Stage
    Properties: {ApiId: !Ref Gateway, StageName: $default, AutoDeploy: true}

  Domain:
    Type: AWS::ApiGatewayV2::DomainName
    Condition: HasDomain
    Properties:
      DomainName: !Ref DomainName
      DomainNameConfigurations: [{CertificateArn: !Ref CertificateArn, EndpointType: REGIONAL, SecurityPolicy: TLS_1_2}]

  DomainMapping:
    Type: AWS::ApiGatewayV2::ApiMapping
    Condition: HasDomain
    Properties: {ApiId: !Ref Gateway, DomainName: !Ref Domain, Stage: !Ref Stage}

  AgentApiRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref Gateway
      RouteKey: ANY /v1/agent/{proxy+}
      Target: !Sub integrations/${AgentApiIntegration}

  AgentApiIntegration:
    Type: AWS::ApiGatewayV2::Integration
    Properties:
      ApiId: !Ref Gateway
      IntegrationType: AWS_PROXY
      IntegrationUri: !GetAtt AgentApi.Arn
      PayloadFormatVersion: "2.0"

  AgentApiPermission:
    Type: AWS::Lambda::Permission
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref AgentApi
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Gateway}/*

  ApiRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref Gateway
      RouteKey: $default
      Target: !Sub integrations/${ApiIntegration}

  ApiIntegration:
    Type: AWS::ApiGatewayV2::Integration
    Properties:
      ApiId: !Ref Gateway
      IntegrationType: AWS_PROXY
      IntegrationUri: !GetAtt Api.Arn
      PayloadFormatVersion: "2.0"

  ApiPermission:
    Type: AWS::Lambda::Permission
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref Api
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Gateway}/*

  # Sources. Each is one block of four resources: a function, a route, an integration and a permission. To add one,
  # copy a block, and add its parameter and its `Takes` condition above.

  # Source: Jira
  JiraIngress:
    Type: AWS::Serverless::Function
    Condition: TakesJira
    Metadata: {BuildMethod: rust-cargolambda, BuildProperties: {Binary: ingress}}
    Properties:
      CodeUri: functions
      Role: !GetAtt IngressRole.Arn

  JiraIngressRoute:
    Type: AWS::ApiGatewayV2::Route
    Condition: TakesJira
    Properties:
      ApiId: !Ref Gateway
      RouteKey: POST /hooks/jira/{connection}
      Target: !Sub integrations/${JiraIngressIntegration}

  JiraIngressIntegration:
    Type: AWS::ApiGatewayV2::Integration
    Condition: TakesJira
    Properties:
      ApiId: !Ref Gateway
      IntegrationType: AWS_PROXY
      IntegrationUri: !GetAtt JiraIngress.Arn
      PayloadFormatVersion: "2.0"

  JiraIngressPermission:
    Type: AWS::Lambda::Permission
    Condition: TakesJira
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref JiraIngress
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Gateway}/*

  # Source: Linear
  LinearIngress:
    Type: AWS::Serverless::Function
    Condition: TakesLinear
    Metadata: {BuildMethod: rust-cargolambda, BuildProperties: {Binary: ingress}}
    Properties:
      CodeUri: functions
      Role: !GetAtt IngressRole.Arn

  LinearIngressRoute:
    Type: AWS::ApiGatewayV2::Route
    Condition: TakesLinear
    Properties:
      ApiId: !Ref Gateway
      RouteKey: POST /hooks/linear/{connection}
      Target: !Sub integrations/${LinearIngressIntegration}

  LinearIngressIntegration:
    Type: AWS::ApiGatewayV2::Integration
    Condition: TakesLinear
    Properties:
      ApiId: !Ref Gateway
      IntegrationType: AWS_PROXY
      IntegrationUri: !GetAtt LinearIngress.Arn
      PayloadFormatVersion: "2.0"

  LinearIngressPermission:
    Type: AWS::Lambda::Permission
    Condition: TakesLinear
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref LinearIngress
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Gateway}/*

  # Source: Notion
  NotionIngress:
    Type: AWS::Serverless::Function
    Condition: TakesNotion
    Metadata: {BuildMethod: rust-cargolambda, BuildProperties: {Binary: ingress}}
    Properties:
      CodeUri: functions
      Role: !GetAtt IngressRole.Arn

  NotionIngressRoute:
    Type: AWS::ApiGatewayV2::Route
    Condition: TakesNotion
    Properties:
      ApiId: !Ref Gateway
      RouteKey: POST /hooks/notion/{connection}
      Target: !Sub integrations/${NotionIngressIntegration}

  NotionIngressIntegration:
    Type: AWS::ApiGatewayV2::Integration
    Condition: TakesNotion
    Properties:
      ApiId: !Ref Gateway
      IntegrationType: AWS_PROXY
      IntegrationUri: !GetAtt NotionIngress.Arn
      PayloadFormatVersion: "2.0"

  NotionIngressPermission:
    Type: AWS::Lambda::Permission
    Condition: TakesNotion
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref NotionIngress
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Gateway}/*

  # Source: GitHub
  GitHubIngress:
    Type: AWS::Serverless::Function
    Condition: TakesGitHub
    Metadata: {BuildMethod: rust-cargolambda, BuildProperties: {Binary: ingress}}
    Properties:
      CodeUri: functions
      Role: !GetAtt IngressRole.Arn

  GitHubIngressRoute:
    Type: AWS::ApiGatewayV2::Route
    Condition: TakesGitHub
    Properties:
      ApiId: !Ref Gateway
      RouteKey: POST /hooks/github/{connection}
      Target: !Sub integrations/${GitHubIngressIntegration}

  GitHubIngressIntegration:
    Type: AWS::ApiGatewayV2::Integration
    Condition: TakesGitHub
    Properties:
      ApiId: !Ref Gateway
      IntegrationType: AWS_PROXY
      IntegrationUri: !GetAtt GitHubIngress.Arn
      PayloadFormatVersion: "2.0"

  GitHubIngressPermission:
    Type: AWS::Lambda::Permission
    Condition: TakesGitHub
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref GitHubIngress
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Gateway}/*

  # Source: GitLab
  GitLabIngress:
    Type: AWS::Serverless::Function
    Condition: TakesGitLab
    Metadata: {BuildMethod: rust-cargolambda, BuildProperties: {Binary: ingress}}
    Properties:
      CodeUri: functions
      Role: !GetAtt IngressRole.Arn

  GitLabIngressRoute:
    Type: AWS::ApiGatewayV2::Route
    Condition: TakesGitLab
    Properties:
      ApiId: !Ref Gateway
      RouteKey: POST /hooks/gitlab/{connection}
      Target: !Sub integrations/${GitLabIngressIntegration}

  GitLabIngressIntegration:
    Type: AWS::ApiGatewayV2::Integration
    Condition: TakesGitLab
    Properties:
      ApiId: !Ref Gateway
      IntegrationType: AWS_PROXY
      IntegrationUri: !GetAtt GitLabIngress.Arn
      PayloadFormatVersion: "2.0"

  GitLabIngressPermission:
    Type: AWS::Lambda::Permission
    Condition: TakesGitLab
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref GitLabIngress
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Gateway}/*

  # Source: Figma
  FigmaIngress:
    Type: AWS::Serverless::Function
    Condition: TakesFigma
    Metadata: {BuildMethod: rust-cargolambda, BuildProperties: {Binary: ingress}}
    Properties:
      CodeUri: functions
      Role: !GetAtt IngressRole.Arn

  FigmaIngressRoute:
    Type: AWS::ApiGatewayV2::Route
    Condition: TakesFigma
    Properties:
      ApiId: !Ref Gateway
      RouteKey: POST /hooks/figma/{connection}
      Target: !Sub integrations/${FigmaIngressIntegration}

  FigmaIngressIntegration:
    Type: AWS::ApiGatewayV2::Integration
    Condition: TakesFigma
    Properties:
      ApiId: !Ref Gateway
      IntegrationType: AWS_PROXY
      IntegrationUri: !GetAtt FigmaIngress.Arn
      PayloadFormatVersion: "2.0"

  FigmaIngressPermission:
    Type: AWS::Lambda::Permission
    Condition: TakesFigma
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref FigmaIngress
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Gateway}/*

  # Source: Slack
  SlackIngress:
    Type: AWS::Serverless::Function
    Condition: TakesSlack
    Metadata: {BuildMethod: rust-cargolambda, BuildProperties: {Binary: ingress}}
    Properties:
      CodeUri: functions
      Role: !GetAtt IngressRole.Arn

  SlackIngressRoute:
    Type: AWS::ApiGatewayV2::Route
    Condition: TakesSlack
    Properties:
      ApiId: !Ref Gateway
      RouteKey: POST /hooks/slack/{connection}
      Target: !Sub integrations/${SlackIngressIntegration}

  SlackIngressIntegration:
    Type: AWS::ApiGatewayV2::Integration
    Condition: TakesSlack
    Properties:
      ApiId: !Ref Gateway
      IntegrationType: AWS_PROXY
      IntegrationUri: !GetAtt SlackIngress.Arn
      PayloadFormatVersion: "2.0"

  SlackIngressPermission:
    Type: AWS::Lambda::Permission
    Condition: TakesSlack
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref SlackIngress
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Gateway}/*

  # Source: Teams
  TeamsIngress:
    Type: AWS::Serverless::Function
    Condition: TakesTeams
    Metadata: {BuildMethod: rust-cargolambda, BuildProperties: {Binary: ingress}}
    Properties:
      CodeUri: functions
      Role: !GetAtt IngressRole.Arn

  TeamsIngressRoute:
    Type: AWS::ApiGatewayV2::Route
    Condition: TakesTeams
    Properties:
      ApiId: !Ref Gateway
      RouteKey: POST /hooks/teams/{connection}
      Target: !Sub integrations/${TeamsIngressIntegration}

  TeamsIngressIntegration:
    Type: AWS::ApiGatewayV2::Integration
    Condition: TakesTeams
    Properties:
      ApiId: !Ref Gateway
      IntegrationType: AWS_PROXY
      IntegrationUri: !GetAtt TeamsIngress.Arn
      PayloadFormatVersion: "2.0"

  TeamsIngressPermission:
    Type: AWS::Lambda::Permission
    Condition: TakesTeams
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref TeamsIngress
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Gateway}/*

  # Source: Generic, records and EventBridge endpoints share one function.
  EndpointIngress:
    Type: AWS::Serverless::Function
    Condition: TakesEndpoints
    Metadata: {BuildMethod: rust-cargolambda, BuildProperties: {Binary: ingress}}
    Properties:
      CodeUri: functions
      Role: !GetAtt IngressRole.Arn

  GenericIngressRoute:
    Type: AWS::ApiGatewayV2::Route
    Condition: TakesEndpoints
    Properties:
      ApiId: !Ref Gateway
      RouteKey: POST /hooks/generic/{connection}/{key}
      Target: !Sub integrations/${EndpointIngressIntegration}

  RecordsIngressRoute:
    Type: AWS::ApiGatewayV2::Route
    Condition: TakesEndpoints
    Properties:
      ApiId: !Ref Gateway
      RouteKey: POST /hooks/records/{connection}/{key}
      Target: !Sub integrations/${EndpointIngressIntegration}

  EventBridgeIngressRoute:
    Type: AWS::ApiGatewayV2::Route
    Condition: TakesEndpoints
    Properties:
      ApiId: !Ref Gateway
      RouteKey: POST /hooks/eventbridge/{connection}/{key}
      Target: !Sub integrations/${EndpointIngressIntegration}

  EndpointIngressIntegration:
    Type: AWS::ApiGatewayV2::Integration
    Condition: TakesEndpoints
    Properties:
      ApiId: !Ref Gateway
      IntegrationType: AWS_PROXY
      IntegrationUri: !GetAtt EndpointIngress.Arn
      PayloadFormatVersion: "2.0"

  EndpointIngressPermission:
    Type: AWS::Lambda::Permission
    Condition: TakesEndpoints
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref EndpointIngress
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Gateway}/*

  # Metrics and alarms. docs/runbook.md has an entry for each alarm. A metric is billed only for hours with a value.

  EventsAcceptedMetric:
    Type: AWS::Logs::MetricFilter
    Properties:
      LogGroupName: !Ref Logs
      FilterPattern: '{$.message = "accepted"}'
      MetricTransformations: [{MetricNamespace: !Sub "Beckon/${AWS::StackName}", MetricName: EventsAccepted, MetricValue: "1"}]

  EventsMatchedMetric:
    Type: AWS::Logs::MetricFilter
    Properties:
      LogGroupName: !Ref Logs
      FilterPattern: '{$.message = "settled" && $.state = "matched"}'
      MetricTransformations: [{MetricNamespace: !Sub "Beckon/${AWS::StackName}", MetricName: EventsMatched, MetricValue: "1"}]

  DeadLettersMetric:
    Type: AWS::Logs::MetricFilter
    Properties:
      LogGroupName: !Ref Logs
      FilterPattern: '{$.message = "dead letter"}'
      MetricTransformations: [{MetricNamespace: !Sub "Beckon/${AWS::StackName}", MetricName: DeadLetters, MetricValue: "1"}]

  FailedReportsMetric:
    Type: AWS::Logs::MetricFilter
    Properties:
      LogGroupName: !Ref Logs
      FilterPattern: '{$.message = "report" && $.state = "failed"}'
      MetricTransformations: [{MetricNamespace: !Sub "Beckon/${AWS::StackName}", MetricName: FailedReports, MetricValue: "1"}]

  Alarms:
    Type: AWS::SNS::Topic

  AlarmSubscription:
    Type: AWS::SNS::Subscription
    Condition: HasAlarmEmail
    Properties: {TopicArn: !Ref Alarms, Protocol: email, Endpoint: !Ref AlarmEmail}

  EventsQueueAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A message has waited 15 minutes on the events queue. See "Queue age" in docs/runbook.md.
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions: [{Name: QueueName, Value: !GetAtt EventsQueue.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      Threshold: 900
      ComparisonOperator: GreaterThanOrEqualToThreshold
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Alarms]
      OKActions: [!Ref Alarms]

  WorkQueueAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A message has waited 15 minutes on the work queue. See "Queue age" in docs/runbook.md.
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions: [{Name: QueueName, Value: !GetAtt WorkQueue.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      Threshold: 900
      ComparisonOperator: GreaterThanOrEqualToThreshold
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Alarms]
      OKActions: [!Ref Alarms]

  DecideQueueAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A message has waited 15 minutes on the decide queue. See "Queue age" in docs/runbook.md.
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions: [{Name: QueueName, Value: !GetAtt DecideQueue.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      Threshold: 900
      ComparisonOperator: GreaterThanOrEqualToThreshold
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Alarms]
      OKActions: [!Ref Alarms]

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A message was moved to the dead letters. See "Dead letters" in docs/runbook.md.
      Namespace: !Sub Beckon/${AWS::StackName}
      MetricName: DeadLetters
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      Threshold: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Alarms]

  FailedReportsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A reply or report failed permanently. See "Failing replies" in docs/runbook.md.
      Namespace: !Sub Beckon/${AWS::StackName}
      MetricName: FailedReports
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      Threshold: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Alarms]

  RefusalsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The API is returning 5xx responses. See "Refused requests" in docs/runbook.md.
      Namespace: AWS/ApiGateway
      MetricName: 5xx
      Dimensions: [{Name: ApiId, Value: !Ref Gateway}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      Threshold: 5
      ComparisonOperator: GreaterThanOrEqualToThreshold
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Alarms]
      OKActions: [!Ref Alarms]

  MissingTickAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: No tick has run for ten minutes. See "Missing tick" in docs/runbook.md.
      Namespace: AWS/Lambda
      MetricName: Invocations
      Dimensions: [{Name: FunctionName, Value: !Ref Tick}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 2
      Threshold: 1
      ComparisonOperator: LessThanThreshold
      TreatMissingData: breaching
      AlarmActions: [!Ref Alarms]
      OKActions: [!Ref Alarms]

  FailingTickAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Ticks have been failing for ten minutes. See "Missing tick" in docs/runbook.md.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref Tick}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 2
      Threshold: 3
      ComparisonOperator: GreaterThanOrEqualToThreshold
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Alarms]
      OKActions: [!Ref Alarms]

  Board:
    Type: AWS::CloudWatch::Dashboard
    Condition: HasDashboard
    Properties:
      DashboardBody: !Sub |
        {"widgets": [
          {"type": "metric", "width": 12, "properties": {"title": "Events", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
            ["Beckon/${AWS::StackName}", "EventsAccepted"],
            ["Beckon/${AWS::StackName}", "EventsMatched"]]}},
          {"type": "metric", "width": 12, "properties": {"title": "Oldest message, seconds", "region": "${AWS::Region}", "stat": "Maximum", "metrics": [
            ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${EventsQueue.QueueName}"],
            ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${WorkQueue.QueueName}"],
            ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${DecideQueue.QueueName}"]]}},
          {"type": "metric", "width": 12, "properties": {"title": "Failures", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
            ["Beckon/${AWS::StackName}", "DeadLetters"],
            ["Beckon/${AWS::StackName}", "FailedReports"],
            ["AWS/ApiGateway", "5xx", "ApiId", "${Gateway}"],
            ["AWS/Lambda", "Errors", "FunctionName", "${Tick}"]]}},
          {"type": "metric", "width": 12, "properties": {"title": "Latency, ms", "region": "${AWS::Region}", "stat": "p99", "metrics": [
            ["AWS/ApiGateway", "Latency", "ApiId", "${Gateway}"]]}},
          {"type": "metric", "width": 12, "properties": {"title": "Table", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
            ["AWS/DynamoDB", "ConsumedWriteCapacityUnits", "TableName", "${Table}${TableSuffix}"],
            ["AWS/DynamoDB", "ConsumedReadCapacityUnits", "TableName", "${Table}${TableSuffix}"],
            ["AWS/DynamoDB", "WriteThrottleEvents", "TableName", "${Table}${TableSuffix}"]]}},
          {"type": "metric", "width": 12, "properties": {"title": "Lambda throttles in this region", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
            ["AWS/Lambda", "Throttles"]]}}
        ]}

  # Roles. `LeadingKeys` are the partitions that docs/architecture.md lists. Only the api role can write tokens or
  # resources. `s3:ListBucket` makes S3 return 404 instead of 403 for an expired object.
  #
  # No action has a wildcard. These resources do, each for the reason given:
  #   ${Bucket.Arn}/   Objects are named at run time. Each role has only the key prefixes that it uses.
  #   /index/*         The API's list routes query every index.
  #   :identity/*      The sender is the setting `email_from`, which may be any identity that the account has verified.
  #   :configuration-set/*  SES also authorizes a message against its identity's default configuration set.
  #   ${Gateway}/*     Any route of this stack's gateway may invoke a function.
  #   :bedrock:*       The model and region are set on a connection, and an inference profile calls other regions.

  LogPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: ["logs:CreateLogStream", "logs:PutLogEvents"], Resource: !GetAtt Logs.Arn}]

  IngressRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref LogPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["dynamodb:GetItem"]
                Resource: !Sub ${Table.Arn}${TableSuffix}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: [connections, rejection, config, intake]
              - Effect: Allow
                Action: ["dynamodb:UpdateItem"]
                Resource: !Sub ${Table.Arn}${TableSuffix}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: [intake/count]
              - Effect: Allow
                Action: ["dynamodb:PutItem"]
                Resource: !Sub ${Table.Arn}${TableSuffix}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: [rejection]
              - Effect: Allow
                Action: ["sqs:SendMessage"]
                Resource: !GetAtt EventsQueue.Arn
              - Effect: Allow
                Action: ["s3:PutObject"]
                Resource: !Sub ${Bucket.Arn}/payloads/*
              - Effect: Allow
                Action: ["kms:Decrypt"]
                Resource: !GetAtt Key.Arn
              # To encrypt the verification token that Notion posts.
              - Effect: Allow
                Action: ["kms:GenerateDataKey"]
                Resource: !GetAtt Key.Arn
              - Effect: Deny
                Action: ["kms:Decrypt", "kms:GenerateDataKey"]
                Resource: !GetAtt Key.Arn
                Condition:
                  StringEquals: {"kms:EncryptionContext:purpose": token}

  MatcherRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref LogPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["dynamodb:GetItem", "dynamodb:BatchGetItem", "dynamodb:Query"]
                Resource: !Sub ${Table.Arn}${TableSuffix}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys:
                      [config, connections, verification, control, agents, workflows, playbooks, workspaces, people,
                       rules, ticket/*, job, task, run, pull_request, pool/*, report/*, effect, spend/*, rule/*, held/*,
                       intake]
              - Effect: Allow
                Action: ["dynamodb:PutItem", "dynamodb:DeleteItem", "dynamodb:ConditionCheckItem"]
                Resource: !Sub ${Table.Arn}${TableSuffix}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys:
                      [ticket/*, job, task, run, pull_request, pool/*, report/*, effect, delivery, request, log/*,
                       rule/*, held/*, intake, activity]
              - Effect: Allow
                Action: ["dynamodb:BatchWriteItem"]
                Resource: !Sub ${Table.Arn}${TableSuffix}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: [delivery, log/*, dead, pulse]
              - Effect: Allow
                Action: ["dynamodb:UpdateItem"]
                Resource: !Sub ${Table.Arn}${TableSuffix}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: [counter]
              - Effect: Allow
                Action: ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"]
                Resource: !GetAtt EventsQueue.Arn
              - Effect: Allow
                Action: ["sqs:SendMessage"]
                Resource: [!GetAtt WorkQueue.Arn, !GetAtt DecideQueue.Arn]
              - Effect: Allow
                Action: ["s3:GetObject", "s3:PutObject"]
                Resource: !Sub ${Bucket.Arn}/payloads/*
              - Effect: Allow
                Action: ["s3:PutObject"]
                Resource: [!Sub "${Bucket.Arn}/plans/*", !Sub "${Bucket.Arn}/dead/*"]
              - Effect: Allow
                Action: ["s3:ListBucket"]
                Resource: !GetAtt Bucket.Arn

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref LogPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["dynamodb:GetItem", "dynamodb:BatchGetItem", "dynamodb:Query"]
                Resource: !Sub ${Table.Arn}${TableSuffix}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys:
                      [config, connections, verification, control, agents, workflows, playbooks, workspaces, people,
                       rules, ticket/*, job, task, run, pull_request, pool/*, report/*, effect, delivery, log/*,
                       spend/*, rule/*, revision/*, held/*, intake, timer, watch, tick, destination]
              - Effect: Allow
                Action: ["dynamodb:PutItem", "dynamodb:DeleteItem", "dynamodb:ConditionCheckItem"]
                Resource: !Sub ${Table.Arn}${TableSuffix}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys:
                      [config, verification, control, ticket/*, job, task, run, pull_request, pool/*, report/*, effect,
                       log/*, spend/*, rule/*, revision/*, held/*, intake, timer, audit, watch, activity, pulse,
                       destination, dead]
              # Garbage collection lists keys. It reads bodies through the first statement.
              - Effect: Allow
                Action: ["dynamodb:Scan"]
                Resource: !Sub ${Table.Arn}${TableSuffix}
                Condition:
                  ForAllValues:StringEquals:
                    dynamodb:Attributes: [pk, sk, v, ttl]
                  StringEqualsIfExists:
                    dynamodb:Select: SPECIFIC_ATTRIBUTES
              - Effect: Allow
                Action: ["dynamodb:BatchWriteItem"]
                Resource: !Sub ${Table.Arn}${TableSuffix}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: [dead]
              - Effect: Allow
                Action: ["dynamodb:UpdateItem"]
                Resource: !Sub ${Table.Arn}${TableSuffix}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: [counter, intake/count]
              - Effect: Allow
                Action: ["dynamodb:Query"]
                Resource: !Sub ${Table.Arn}${TableSuffix}/index/ticket
              - Effect: Allow
                Action: ["dynamodb:Query"]
                Resource: !Sub ${Table.Arn}${TableSuffix}/index/rule
              - Effect: Allow
                Action: ["dynamodb:Query"]
                Resource: !Sub ${Table.Arn}${TableSuffix}/index/wake
              - Effect: Allow
                Action: ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"]
                Resource: !GetAtt WorkQueue.Arn
              - Effect: Allow
                Action: ["sqs:SendMessage"]
                Resource: [!GetAtt EventsQueue.Arn, !GetAtt WorkQueue.Arn, !GetAtt DecideQueue.Arn]
              - Effect: Allow
                Action: ["s3:GetObject", "s3:PutObject"]
                Resource: [!Sub "${Bucket.Arn}/payloads/*", !Sub "${Bucket.Arn}/plans/*"]
              - Effect: Allow
                Action: ["s3:PutObject"]
                Resource: !Sub ${Bucket.Arn}/dead/*
              - Effect: Allow
                Action: ["s3:ListBucket"]
                Resource: !GetAtt Bucket.Arn
              - Effect: Allow
                Action: ["kms:Decrypt"]
                Resource: !GetAtt Key.Arn
              - Effect: Deny
                Action: ["kms:Decrypt"]
                Resource: !GetAtt Key.Arn
                Condition:
                  StringEquals: {"kms:EncryptionContext:purpose": webhook}
              - Effect: Allow
                Action: ["events:PutEvents"]
                Resource: !GetAtt Bus.Arn
              - Effect: Allow
                Action: ["ses:SendEmail"]
                Resource:
                  - !Sub arn:${AWS::Partition}:ses:${AWS::Region}:${AWS::AccountId}:identity/*
                  - !Sub arn:${AWS::Partition}:ses:${AWS::Region}:${AWS::AccountId}:configuration-set/*

  DecideRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref LogPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["dynamodb:GetItem", "dynamodb:BatchGetItem", "dynamodb:Query"]
                Resource: !Sub ${Table.Arn}${TableSuffix}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys:
                      [config, connections, verification, control, agents, workflows, playbooks, workspaces, people,
                       rules, ticket/*, job, task, run, pull_request, pool/*, report/*, effect, request, delivery,
                       log/*, spend/*, destination]
              - Effect: Allow
                Action: ["dynamodb:PutItem", "dynamodb:DeleteItem", "dynamodb:ConditionCheckItem"]
                Resource: !Sub ${Table.Arn}${TableSuffix}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys:
                      [ticket/*, job, task, run, pull_request, pool/*, report/*, effect, request, log/*, audit,
                       destination, dead]
              - Effect: Allow
                Action: ["dynamodb:BatchWriteItem"]
                Resource: !Sub ${Table.Arn}${TableSuffix}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: [dead]
              - Effect: Allow
                Action: ["dynamodb:UpdateItem"]
                Resource: !Sub ${Table.Arn}${TableSuffix}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: [counter]
              - Effect: Allow
                Action: ["dynamodb:Query"]
                Resource: !Sub ${Table.Arn}${TableSuffix}/index/ticket
              - Effect: Allow
                Action: ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"]
                Resource: !GetAtt DecideQueue.Arn
              - Effect: Allow
                Action: ["sqs:SendMessage"]
                Resource: [!GetAtt WorkQueue.Arn, !GetAtt DecideQueue.Arn]
              - Effect: Allow
                Action: ["s3:PutObject"]
                Resource: [!Sub "${Bucket.Arn}/plans/*", !Sub "${Bucket.Arn}/dead/*"]
              - Effect: Allow
                Action: ["kms:Decrypt"]
                Resource: !GetAtt Key.Arn
              - Effect: Deny
                Action: ["kms:Decrypt"]
                Resource: !GetAtt Key.Arn
                Condition:
                  StringEquals: {"kms:EncryptionContext:purpose": webhook}
              - Effect: Allow
                Action: ["bedrock:InvokeModel"]
                Resource:
                  - !Sub arn:${AWS::Partition}:bedrock:*::foundation-model/*
                  - !Sub arn:${AWS::Partition}:bedrock:*:${AWS::AccountId}:inference-profile/*
                  - !Sub arn:${AWS::Partition}:bedrock:*:${AWS::AccountId}:application-inference-profile/*

  TickRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref LogPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["dynamodb:Query"]
                Resource: !Sub ${Table.Arn}${TableSuffix}/index/wake
              - Effect: Allow
                Action: ["dynamodb:GetItem"]
                Resource: !Sub ${Table.Arn}${TableSuffix}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: [config]
              - Effect: Allow
                Action: ["dynamodb:GetItem", "dynamodb:PutItem", "dynamodb:BatchWriteItem"]
                Resource: !Sub ${Table.Arn}${TableSuffix}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: [effect, dead, tick]
              - Effect: Allow
                Action: ["sqs:SendMessage"]
                Resource: [!GetAtt EventsQueue.Arn, !GetAtt WorkQueue.Arn, !GetAtt DecideQueue.Arn]
              - Effect: Allow
                Action: ["sqs:ReceiveMessage", "sqs:DeleteMessage"]
                Resource: [!GetAtt EventsDeadQueue.Arn, !GetAtt WorkDeadQueue.Arn, !GetAtt DecideDeadQueue.Arn]
              - Effect: Allow
                Action: ["s3:PutObject"]
                Resource: !Sub ${Bucket.Arn}/dead/*

  ApiRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref LogPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["dynamodb:GetItem", "dynamodb:BatchGetItem", "dynamodb:Query", "dynamodb:Scan"]
                Resource: !Sub ${Table.Arn}${TableSuffix}
              - Effect: Allow
                Action: ["dynamodb:PutItem", "dynamodb:DeleteItem", "dynamodb:ConditionCheckItem", "dynamodb:UpdateItem",
                         "dynamodb:BatchWriteItem"]
                Resource: !Sub ${Table.Arn}${TableSuffix}
              - Effect: Allow
                Action: ["dynamodb:Query"]
                Resource: !Sub ${Table.Arn}${TableSuffix}/index/*
              - Effect: Allow
                Action: ["sqs:SendMessage"]
                Resource: [!GetAtt EventsQueue.Arn, !GetAtt WorkQueue.Arn, !GetAtt DecideQueue.Arn]
              - Effect: Allow
                Action: ["sqs:GetQueueAttributes"]
                Resource: [!GetAtt EventsQueue.Arn, !GetAtt EventsDeadQueue.Arn, !GetAtt WorkQueue.Arn, !GetAtt WorkDeadQueue.Arn, !GetAtt DecideQueue.Arn, !GetAtt DecideDeadQueue.Arn]
              # A restore writes these, and an erasure deletes them. A backtest stores its state between pages.
              - Effect: Allow
                Action: ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"]
                Resource:
                  [!Sub "${Bucket.Arn}/payloads/*", !Sub "${Bucket.Arn}/dead/*", !Sub "${Bucket.Arn}/work/*",
                   !Sub "${Bucket.Arn}/backtests/*"]
              - Effect: Allow
                Action: ["s3:PutObject"]
                Resource: !Sub ${Bucket.Arn}/plans/*
              - Effect: Allow
                Action: ["s3:ListBucket"]
                Resource: !GetAtt Bucket.Arn
              - Effect: Allow
                Action: ["kms:GenerateDataKey", "kms:Decrypt"]
                Resource: !GetAtt Key.Arn
              - Effect: Allow
                Action: ["secretsmanager:GetSecretValue"]
                Resource: !GetAtt AdminToken.Id
              - Effect: Allow
                Action: ["bedrock:InvokeModel"]
                Resource:
                  - !Sub arn:${AWS::Partition}:bedrock:*::foundation-model/*
                  - !Sub arn:${AWS::Partition}:bedrock:*:${AWS::AccountId}:inference-profile/*
                  - !Sub arn:${AWS::Partition}:bedrock:*:${AWS::AccountId}:application-inference-profile/*

  AgentApiRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      ManagedPolicyArns: [!Ref LogPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["dynamodb:GetItem", "dynamodb:BatchGetItem", "dynamodb:Query"]
                Resource: !Sub ${Table.Arn}${TableSuffix}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys:
                      [config, connections, verification, control, agents, workflows, playbooks, workspaces, people,
                       rules, token, ticket/*, job, task, run, pull_request, pool/*, report/*, effect, spend/*, rule/*,
                       delivery, destination]
              - Effect: Allow
                Action: ["dynamodb:PutItem", "dynamodb:DeleteItem", "dynamodb:ConditionCheckItem"]
                Resource: !Sub ${Table.Arn}${TableSuffix}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys:
                      [ticket/*, job, task, run, pull_request, pool/*, report/*, effect, rule/*, destination]
              - Effect: Allow
                Action: ["dynamodb:UpdateItem"]
                Resource: !Sub ${Table.Arn}${TableSuffix}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: [counter]
              - Effect: Allow
                Action: ["dynamodb:Query"]
                Resource: !Sub ${Table.Arn}${TableSuffix}/index/wake
              - Effect: Allow
                Action: ["sqs:SendMessage"]
                Resource: [!GetAtt EventsQueue.Arn, !GetAtt WorkQueue.Arn, !GetAtt DecideQueue.Arn]
              - Effect: Allow
                Action: ["s3:GetObject"]
                Resource: !Sub ${Bucket.Arn}/payloads/*
              - Effect: Allow
                Action: ["s3:GetObject", "s3:PutObject"]
                Resource: !Sub ${Bucket.Arn}/work/*
              - Effect: Allow
                Action: ["dynamodb:BatchWriteItem"]
                Resource: !Sub ${Table.Arn}${TableSuffix}
                Condition:
                  ForAllValues:StringLike:
                    dynamodb:LeadingKeys: [transcript/*]
              - Effect: Allow
                Action: ["dynamodb:Query"]
                Resource: !Sub ${Table.Arn}${TableSuffix}/index/ticket
              - Effect: Allow
                Action: ["kms:Decrypt"]
                Resource: !GetAtt Key.Arn
              - Effect: Deny
                Action: ["kms:Decrypt"]
                Resource: !GetAtt Key.Arn
                Condition:
                  StringEquals: {"kms:EncryptionContext:purpose": webhook}
              - Effect: Allow
                Action: ["s3:ListBucket"]
                Resource: !GetAtt Bucket.Arn

Outputs:
  Url:
    Description: The value of BECKON_URL. Webhook URLs are /hooks/SOURCE/CONNECTION under it.
    Value: !If [HasDomain, !Sub "https://${DomainName}", !GetAtt Gateway.ApiEndpoint]
  DomainTarget:
    Condition: HasDomain
    Description: The target for the domain's CNAME or alias record.
    Value: !GetAtt Domain.RegionalDomainName
  AdminTokenSecret:
    Description: The Secrets Manager secret that holds the first admin token.
    Value: !Ref AdminToken
  Bus:
    Description: The EventBridge bus that lifecycle events are published to.
    Value: !Ref Bus
  Logs:
    Description: The log group of every function.
    Value: !Ref Logs
  Alarms:
    Description: The SNS topic that receives alarm notifications.
    Value: !Ref Alarms
  Table:
    Description: The table that the stack created. It is retained when the stack is deleted.
    Value: !Ref Table
  LiveTable:
    Description: The table in use, which differs from Table after a point-in-time restore.
    Value: !Sub ${Table}${TableSuffix}
  Bucket:
    Description: The S3 bucket for blobs. It is retained when the stack is deleted.
    Value: !Ref Bucket
  Key:
    Description: The KMS key for connection secrets. It is retained when the stack is deleted.
    Value: !GetAtt Key.Arn
