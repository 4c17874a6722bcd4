id: iam-policy-undone
severity: warning
title: "{subject} was given policy {missing} and lost it again at once"
description: >
  A caller put or attached a policy and removed it within two minutes, and five minutes on it is not
  back. A rename in the wrong order does this: the new resource writes what the old one deletes.
runbook: >
  Unless the grant was meant to be brief, the tool believes in a policy that is not there. Run the
  apply again, or put the document back.
shape: removal
evidence: undone
subject: principal
item: policy
remove:
  - iam:DeleteRolePolicy
  - iam:DeleteUserPolicy
  - iam:DeleteGroupPolicy
  - iam:DetachRolePolicy
  - iam:DetachUserPolicy
  - iam:DetachGroupPolicy
apply:
  - iam:PutRolePolicy
  - iam:PutUserPolicy
  - iam:PutGroupPolicy
  - iam:AttachRolePolicy
  - iam:AttachUserPolicy
  - iam:AttachGroupPolicy
create: [iam:CreateRole, iam:CreateUser, iam:CreateGroup]
destroy: [iam:DeleteRole, iam:DeleteUser, iam:DeleteGroup]
within: 2m
wait: 5m
quiet: 1d
yields_to:
  - iam-inline-policy-lost
  - iam-attachment-lost
  - iam-managed-policy-lost
  - s3-bucket-policy-lost
  - iam-removal-caused-denials
  - policy-rejected
  - write-retry-stuck
  - policy-write-loop
