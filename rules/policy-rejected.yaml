id: policy-rejected
severity: warning
title: "{action} for {subject} was refused again and again with {error_code}"
description: >
  A policy was refused as malformed or too large five times over at least a minute, which is longer
  than a new principal usually takes to become valid.
runbook: >
  The change is not in force. Mend the policy at its source.
shape: repeat
match:
  action: &policy_writes
    - iam:PutRolePolicy
    - iam:PutUserPolicy
    - iam:PutGroupPolicy
    - iam:AttachRolePolicy
    - iam:AttachUserPolicy
    - iam:AttachGroupPolicy
    - iam:CreatePolicy
    - iam:CreatePolicyVersion
    - iam:CreateRole
    - iam:UpdateAssumeRolePolicy
    - kms:CreateKey
    - kms:PutKeyPolicy
    - s3:PutBucketPolicy
  error_code: [Malformed*, LimitExceeded]
until: *policy_writes
per:
  # A key that does not exist yet has no name, and one apply may create several.
  - {field: document, when: kms:CreateKey}
count: 5
lasting: 60s
quiet: 15m
yields_to: auto
tests:
  - name: a trust policy is refused for two minutes
    fires: true
    request: &role {roleName: api}
    events:
      - {action: iam:UpdateAssumeRolePolicy, error: MalformedPolicyDocument, times: 13, every: 10s}
    expect: {subject: role/api, failures: 13, status: open}
  - name: a key is never created, though another one is
    fires: true
    events:
      - action: kms:CreateKey
        request: {policy: {Id: first}}
        error: MalformedPolicyDocument
        times: 13
        every: 10s
      - {action: kms:CreateKey, request: {policy: {Id: second}}}
    now: 1h
    expect: {subject: role/deployer, resolution: quiet}
  - name: a new principal takes half a minute to become valid
    fires: false
    request: *role
    events:
      - {action: iam:UpdateAssumeRolePolicy, error: MalformedPolicyDocument, times: 7, every: 5s}
      - {action: iam:UpdateAssumeRolePolicy}
