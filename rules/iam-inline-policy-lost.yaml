id: iam-inline-policy-lost
severity: critical
title: "{subject} has lost inline policy {missing}"
description: >
  An inline policy was deleted from a role, user or group, and IAM refused the put that should
  have replaced it. Terraform and Crossplane change an inline policy in this order.
runbook: >
  The permissions of that policy are gone now. Pause the controller if one manages the principal,
  put the last good document back, then mend the policy at its source.
shape: replace
subject: principal
item: requestParameters.policyName
remove: [iam:DeleteRolePolicy, iam:DeleteUserPolicy, iam:DeleteGroupPolicy]
apply: [iam:PutRolePolicy, iam:PutUserPolicy, iam:PutGroupPolicy]
create: [iam:CreateRole, iam:CreateUser, iam:CreateGroup]
destroy: [iam:DeleteRole, iam:DeleteUser, iam:DeleteGroup]
within: 15m
