id: policy-write-loop
severity: warning
title: "{subject} had one policy written or detached again and again, last by {caller}"
description: >
  One existing target was written the same policy document five times, less than half an hour
  apart, or one policy was detached from it five times. Either a controller sees drift for ever, or two owners overwrite each other.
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
  # Each of these succeeds only if the policy has been given back since the last.
  - action: [iam:DetachRolePolicy, iam:DetachUserPolicy, iam:DetachGroupPolicy]
    failed: false
create: [iam:CreateRole, iam:CreateUser, iam:CreateGroup, iam:CreatePolicy, s3:CreateBucket]
destroy:
  - iam:DeleteRole
  - iam:DeleteUser
  - iam:DeleteGroup
  - iam:DeletePolicy
  - kms:ScheduleKeyDeletion
  - s3:DeleteBucket
per: [policy, document]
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
