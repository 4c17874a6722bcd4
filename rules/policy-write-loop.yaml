id: policy-write-loop
severity: warning
title: "{subject} is written the same policy again and again by {caller}"
description: >
  One existing target was written the same policy document five times, less than half an hour
  apart. Either a controller sees drift for ever, or two owners overwrite each other.
runbook: >
  Compare the document that is sent with the one that AWS returns, and write it the way AWS does.
  If two resources manage this policy, leave it to one of them.
shape: repeat
subject: target
match:
  action:
    - iam:PutRolePolicy
    - iam:PutUserPolicy
    - iam:PutGroupPolicy
    - iam:CreatePolicyVersion
    - iam:UpdateAssumeRolePolicy
    - kms:PutKeyPolicy
    - s3:PutBucketPolicy
  failed: false
  document|exists: true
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
yields_to:
  - iam-inline-policy-lost
  - iam-attachment-lost
  - iam-managed-policy-lost
  - s3-bucket-policy-lost
  - iam-removal-caused-denials
  - policy-rejected
  - write-retry-stuck
  # Two owners with a document each are two runs, and one problem.
  - policy-write-loop
