id: iam-policy-near-quota
severity: info
title: "{subject} came near the size limit for inline policies"
description: >
  The known inline policies of a role have reached 90% of the 10,240 characters that IAM allows for
  all of them together. The limit cannot be raised.
runbook: >
  The next edit may be refused after the old policy is deleted. Move statements to a managed policy
  before then.
shape: quota
subject: principal
item: requestParameters.policyName
remove: [iam:DeleteRolePolicy]
apply: [iam:PutRolePolicy]
create: [iam:CreateRole]
destroy: [iam:DeleteRole]
limit: 10240
percent: 90
tests:
  - name: three policies of 3,200 characters
    fires: true
    request: &large
      roleName: api
      policyDocument:
        Statement:
          - &statement
            Effect: Allow
            Action: s3:GetObject
            Resource:
              - &arn arn:aws:s3:::example-reports-production-eu-west-1/exports/finance/quarterly/consolidated/signed-off/archive/2025/europe/*
              - *arn
              - *arn
              - *arn
              - *arn
              - *arn
          - *statement
          - *statement
          - *statement
    events:
      - {action: iam:PutRolePolicy, request: {policyName: one}}
      - {action: iam:PutRolePolicy, request: {policyName: two}}
      - {action: iam:PutRolePolicy, request: {policyName: three}}
    expect: {subject: role/api, status: open}
  - name: one such policy, put three times
    fires: false
    request: *large
    events:
      - {action: iam:PutRolePolicy, request: {policyName: one}, times: 3}
