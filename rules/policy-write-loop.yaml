id: policy-write-loop
severity: warning
title: "{subject} had one policy written or removed again and again, last by {caller}"
description: >
  One existing target was written the same policy document five times, less than half an hour
  apart, or lost the same grant five times. Either a controller sees drift for ever, or two owners
  overwrite each other.
runbook: >
  Compare the document that is sent with the one that AWS returns, and write it the way AWS does.
  If two resources manage this policy, leave it to one of them.
shape: repeat
subject: target
match:
  - action:
      - iam:PutRolePolicy
      - iam:PutUserPolicy
      - iam:PutGroupPolicy
      - iam:CreatePolicyVersion
      - iam:UpdateAssumeRolePolicy
      - kms:PutKeyPolicy
      - s3:PutBucketPolicy
    failed: false
    document|exists: true
  - {action: sqs:SetQueueAttributes, requestParameters.attributes.Policy|exists: true, failed: false}
  - {action: sns:SetTopicAttributes, requestParameters.attributeName: Policy, failed: false}
  - action:
      - iam:SetDefaultPolicyVersion
      - ecr:SetRepositoryPolicy
      - secretsmanager:PutResourcePolicy
      # Each of these succeeds again only once the grant has been given back.
      - iam:DetachRolePolicy
      - iam:DetachUserPolicy
      - iam:DetachGroupPolicy
      - iam:DeleteRolePolicy
      - iam:DeleteUserPolicy
      - iam:DeleteGroupPolicy
      - iam:RemoveUserFromGroup
      - iam:RemoveRoleFromInstanceProfile
      - eks:DeleteAccessEntry
      - eks:DisassociateAccessPolicy
      - lambda:RemovePermission
      - sns:RemovePermission
      - sqs:RemovePermission
    failed: false
create: [iam:CreateRole, iam:CreateUser, iam:CreateGroup, iam:CreatePolicy, s3:CreateBucket]
destroy:
  - iam:DeleteRole
  - iam:DeleteUser
  - iam:DeleteGroup
  - iam:DeletePolicy
  - kms:ScheduleKeyDeletion
  - s3:DeleteBucket
  - sqs:DeleteQueue
  - sns:DeleteTopic
  - ecr:DeleteRepository
  - secretsmanager:DeleteSecret
  - lambda:DeleteFunction
  - eks:DeleteCluster
per:
  - policy
  - document
  # The grant or the document, in the calls that name it otherwise.
  - {field: requestParameters.attributes.Policy, when: "sqs:*"}
  - {field: requestParameters.attributeValue, when: "sns:*"}
  - {field: requestParameters.label, when: ["sqs:*", "sns:*"]}
  - {field: requestParameters.policyText, when: "ecr:*"}
  - {field: requestParameters.resourcePolicy, when: "secretsmanager:*"}
  - {field: requestParameters.principalArn, when: "eks:*"}
  - {field: requestParameters.statementId, when: "lambda:*"}
  - {field: requestParameters.groupName, when: iam:RemoveUserFromGroup}
  - {field: requestParameters.instanceProfileName, when: iam:RemoveRoleFromInstanceProfile}
  - {field: requestParameters.versionId, when: iam:SetDefaultPolicyVersion}
count: 5
quiet: 30m
yields_to: auto
tests:
  - name: a controller writes one trust policy at every poll
    fires: true
    request: &role {roleName: api, policyDocument: {Id: one}}
    events:
      - {action: iam:UpdateAssumeRolePolicy, times: 5, every: 10m}
    expect: {subject: role/api, status: open}
  - name: a user leaves one group again and again
    fires: true
    request: {userName: ops, groupName: readers}
    events:
      - {action: iam:RemoveUserFromGroup, times: 5, every: 10m}
  - name: a function loses two permissions, a few times each
    fires: false
    request: {functionName: resize}
    events:
      - {action: lambda:RemovePermission, times: 3, request: {statementId: one}}
      - {action: lambda:RemovePermission, times: 2, request: {statementId: two}}
  - name: an hourly apply
    fires: false
    request: *role
    events:
      - {action: iam:UpdateAssumeRolePolicy, times: 8, every: 1h}
  - name: real edits, each applied a few times
    fires: false
    request: *role
    events:
      - {action: iam:UpdateAssumeRolePolicy, times: 3}
      - {action: iam:UpdateAssumeRolePolicy, times: 3, request: {policyDocument: {Id: two}}}
  - name: a role that is made anew for each test run
    fires: false
    request: *role
    events:
      - {at: 0s, action: iam:CreateRole, times: 6, every: 2m}
      - {at: 1s, action: iam:PutRolePolicy, times: 6, every: 2m, request: {policyName: app}}
      - {at: 1m, action: iam:DeleteRole, times: 6, every: 2m}
