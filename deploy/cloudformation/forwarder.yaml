AWSTemplateFormatVersion: "2010-09-09"
Description: >-
  Forwards this account and region's CloudTrail events, and a heartbeat, to cloudtrail-detector.
  Deploy it in us-east-1, where IAM's events are, and in every region that has workloads.

Parameters:
  CentralBusArn:
    Type: String
    Description: The Terraform module's bus_arn.
    AllowedPattern: arn:[a-z-]+:events:[a-z0-9-]+:\d{12}:event-bus/.+
    ConstraintDescription: must be the ARN of an event bus
  DeployedInIamRegionToo:
    Type: String
    Description: >-
      IAM's events exist only in us-east-1 (us-gov-west-1, cn-north-1). Say true to confirm that
      this account is watched there as well; without that, any other region is refused. In a
      StackSet, say so on the set: an account that joins later gets no instance's overrides.
    AllowedValues: ["true", "false"]
    Default: "false"
  EventPattern:
    Type: String
    Description: >-
      The output of `detector rules pattern --rules DIR`, if you have rules of your own. Leave it
      empty for the pattern of the built-in rules.
    AllowedPattern: (\{.*\})?
    ConstraintDescription: must be empty or a JSON object on one line
    Default: ""
  ForwardReads:
    Type: String
    Description: >-
      Say true to forward successful management reads too, so that the detector knows which of them
      work. That is several times as many events, and each is charged for; see docs/deploy.md.
    AllowedValues: ["true", "false"]
    Default: "false"
  DetectorRoleArn:
    Type: String
    Description: >-
      The Terraform module's role_arn, to give it a role that can read this account's IAM policies.
      Leave it empty for no such role.
    AllowedPattern: (arn:[a-z-]+:iam::\d{12}:role/.+)?
    ConstraintDescription: must be empty or the ARN of a role
    Default: ""
  ReaderRoleName:
    Type: String
    Description: The name of that role, which is `iam.role` in the detector's config.
    AllowedPattern: '[\w+=,.@-]{1,64}'
    Default: cloudtrail-detector-reader
  ReadsOrganization:
    Type: String
    Description: >-
      Say true in the management account, so that this role can also list the organisation's
      accounts, units and tags.
    AllowedValues: ["true", "false"]
    Default: "false"
  ExternalId:
    Type: String
    Description: If set, the role also demands this, which is `external_id` in the config.
    Default: ""

Rules:
  IamEventsAreForwarded:
    RuleCondition: !Equals [!Ref DeployedInIamRegionToo, "false"]
    Assertions:
      - Assert:
          Fn::Contains: [[us-east-1, us-gov-west-1, cn-north-1], !Ref AWS::Region]
        AssertDescription: >-
          IAM's events exist only in us-east-1, so this region would never see a lost policy.
          Deploy there as well, and set DeployedInIamRegionToo to true.

Conditions:
  # A role is global, so only one of an account's stacks may make it.
  MakesReaderRole: !And
    - !Not [!Equals [!Ref DetectorRoleArn, ""]]
    - !Or
      - !Equals [!Ref AWS::Region, us-east-1]
      - !Equals [!Ref AWS::Region, us-gov-west-1]
      - !Equals [!Ref AWS::Region, cn-north-1]
  MakesOrganizationPolicy: !And
    - !Condition MakesReaderRole
    - !Equals [!Ref ReadsOrganization, "true"]
  ForwardsReads: !Equals [!Ref ForwardReads, "true"]
  HasOwnPattern: !Not [!Equals [!Ref EventPattern, ""]]
  HasExternalId: !Not [!Equals [!Ref ExternalId, ""]]

Resources:
  Calls:
    Type: AWS::Events::Rule
    Properties:
      Description: The CloudTrail events that cloudtrail-detector's rules need.
      # Most denials are read-only calls, which a rule in any other state never sees.
      State: ENABLED_WITH_ALL_CLOUDTRAIL_MANAGEMENT_EVENTS
      EventPattern: !If
        - HasOwnPattern
        - !Ref EventPattern
        # The next line is written by `make deploy-files`.
        - {"detail-type":[{"suffix":"via CloudTrail"}],"detail":{"$or":[{"eventCategory":["Management",{"exists":false}],"eventName":[{"anything-but":["CreateLogStream","PutEvaluations","SubmitContainerStateChange","SubmitTaskStateChange","PutComplianceItems","PutInventory","UpdateInstanceAssociationStatus","UpdateInstanceInformation","CreateTags","DeleteTags","CreateNetworkInterface","AttachNetworkInterface","DetachNetworkInterface","DeleteNetworkInterface"]}],"readOnly":[false,{"exists":false}]},{"errorCode":[{"exists":true}],"readOnly":[false,{"exists":false}]},{"errorCode":[{"prefix":"AccessDenied"},{"prefix":"UnauthorizedOperation"},{"prefix":"AuthorizationError"},{"prefix":"Forbidden"},{"prefix":"Unauthorized"},{"prefix":"Client.AccessDenied"},{"prefix":"Client.UnauthorizedOperation"},{"prefix":"Client.AuthorizationError"},{"prefix":"Client.Forbidden"},{"prefix":"Client.Unauthorized"}]}]}}
      Targets:
        - Id: detector
          Arn: !Ref CentralBusArn
          RoleArn: !GetAtt ForwarderRole.Arn

  # A rule of its own, so that it works beside any EventPattern and takes none of its characters.
  Reads:
    Type: AWS::Events::Rule
    Condition: ForwardsReads
    Properties:
      Description: Successful management reads, from which cloudtrail-detector learns which calls work.
      State: ENABLED_WITH_ALL_CLOUDTRAIL_MANAGEMENT_EVENTS
      # The next line is written by `make deploy-files`.
      EventPattern: {"detail-type":["AWS API Call via CloudTrail"],"detail":{"eventCategory":["Management",{"exists":false}],"readOnly":[true],"errorCode":[{"exists":false}],"eventName":[{"anything-but":["GetCallerIdentity"]}],"userIdentity":{"invokedBy":[{"anything-but":["events.amazonaws.com"]},{"exists":false}]}}}
      Targets:
        - Id: detector
          Arn: !Ref CentralBusArn
          RoleArn: !GetAtt ForwarderRole.Arn

  # It takes the same role and bus as the calls, so it stops when they can no longer get through.
  Heartbeat:
    Type: AWS::Events::Rule
    Properties:
      Description: Shows cloudtrail-detector that events from this account and region still arrive.
      State: ENABLED
      ScheduleExpression: rate(5 minutes)
      Targets:
        - Id: detector
          Arn: !Ref CentralBusArn
          RoleArn: !GetAtt ForwarderRole.Arn

  ForwarderRole:
    Type: AWS::IAM::Role
    Properties:
      Description: Lets EventBridge put events on cloudtrail-detector's bus.
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sts:AssumeRole
            Condition:
              StringEquals:
                aws:SourceAccount: !Ref AWS::AccountId
      Policies:
        - PolicyName: forward
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: events:PutEvents
                Resource: !Ref CentralBusArn

  ReaderRole:
    Type: AWS::IAM::Role
    Condition: MakesReaderRole
    Properties:
      RoleName: !Ref ReaderRoleName
      Description: Lets cloudtrail-detector read IAM policies.
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            # A role named as the principal loses the trust for good when it is recreated.
            Principal:
              AWS: !Select [4, !Split [":", !Ref DetectorRoleArn]]
            Action: sts:AssumeRole
            Condition: !If
              - HasExternalId
              - ArnEquals:
                  aws:PrincipalArn: !Ref DetectorRoleArn
                StringEquals:
                  sts:ExternalId: !Ref ExternalId
              - ArnEquals:
                  aws:PrincipalArn: !Ref DetectorRoleArn
          # EKS Pod Identity's session tags pass on to this session. By itself this admits nobody.
          - Effect: Allow
            Principal:
              AWS: !Select [4, !Split [":", !Ref DetectorRoleArn]]
            Action: sts:TagSession
            Condition:
              ArnEquals:
                aws:PrincipalArn: !Ref DetectorRoleArn
      Policies:
        - PolicyName: read
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action:
                  - iam:GenerateServiceLastAccessedDetails
                  - iam:GetAccountAuthorizationDetails
                  - iam:GetGroupPolicy
                  - iam:GetPolicy
                  - iam:GetPolicyVersion
                  - iam:GetRole
                  - iam:GetRolePolicy
                  - iam:GetServiceLastAccessedDetails
                  - iam:GetUser
                  - iam:GetUserPolicy
                  - iam:ListAttachedGroupPolicies
                  - iam:ListAttachedRolePolicies
                  - iam:ListAttachedUserPolicies
                  - iam:ListGroupPolicies
                  - iam:ListGroupsForUser
                  - iam:ListRolePolicies
                  - iam:ListUserPolicies
                Resource: "*"

  OrganizationPolicy:
    Type: AWS::IAM::Policy
    Condition: MakesOrganizationPolicy
    Properties:
      PolicyName: read-organization
      Roles: [!Ref ReaderRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - organizations:ListAccountsForParent
              - organizations:ListOrganizationalUnitsForParent
              - organizations:ListRoots
              - organizations:ListTagsForResource
            Resource: "*"
