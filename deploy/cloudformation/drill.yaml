AWSTemplateFormatVersion: "2010-09-09"
Description: >-
  Lets cloudtrail-detector's scheduled drill run in this member account. Roles are global, so deploy
  it in one region only, and not in the account of the Terraform module, which has its own.

Parameters:
  RunnerRoleArn:
    Type: String
    Description: The Terraform module's drill_runner_arn.
    AllowedPattern: arn:[a-z-]+:iam::\d{12}:role/.+
    ConstraintDescription: must be the ARN of a role
  Name:
    Type: String
    Description: The Terraform module's name.
    AllowedPattern: '[\w-]{1,48}'
    Default: cloudtrail-detector

Resources:
  DrillRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: !Sub ${Name}-drill
      Description: Kept for detector drill. Nothing can assume it.
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: {AWS: "*"}
            Action: sts:AssumeRole
      # Each drill rewrites it. It is declared so that it is deleted with the stack.
      Policies:
        - PolicyName: cloudtrail-detector-drill
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Drill
                Effect: Allow
                Action: s3:GetObject
                Resource: !Sub arn:${AWS::Partition}:s3:::cloudtrail-detector-drill_no-such-bucket/nothing

  RunnerRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: !Sub ${Name}-drill-runner
      Description: Runs detector drill, and can change no role but the one kept for that.
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            # A role named as the principal loses the trust for good when it is recreated.
            Principal:
              AWS: !Select [4, !Split [":", !Ref RunnerRoleArn]]
            # EKS Pod Identity's session tags pass on to this session.
            Action: [sts:AssumeRole, sts:TagSession]
            Condition:
              ArnEquals:
                aws:PrincipalArn: !Ref RunnerRoleArn
      Policies:
        - PolicyName: drill
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action:
                  - iam:DeleteRolePolicy
                  - iam:GetRole
                  - iam:GetRolePolicy
                  - iam:ListAttachedRolePolicies
                  - iam:ListRolePolicies
                  - iam:PutRolePolicy
                Resource: !GetAtt DrillRole.Arn
