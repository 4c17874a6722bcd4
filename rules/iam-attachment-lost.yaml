id: iam-attachment-lost
severity: critical
title: "{subject} has lost managed policy {missing}"
description: >
  A managed policy was detached from a role, user or group, and IAM refused the attach that should
  have followed: the new policy does not exist, the quota is full, or the caller may not attach it.
runbook: >
  The permissions of that policy are gone now. Attach it again, then mend the change at its source.
shape: replace
subject: principal
item: requestParameters.policyArn
remove: [iam:DetachRolePolicy, iam:DetachUserPolicy, iam:DetachGroupPolicy]
apply: [iam:AttachRolePolicy, iam:AttachUserPolicy, iam:AttachGroupPolicy]
create: [iam:CreateRole, iam:CreateUser, iam:CreateGroup]
destroy: [iam:DeleteRole, iam:DeleteUser, iam:DeleteGroup]
within: 15m
