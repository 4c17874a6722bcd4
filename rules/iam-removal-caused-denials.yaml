id: iam-removal-caused-denials
severity: critical
title: "{subject} is being denied what its removed policy {missing} allowed"
description: >
  An inline policy was removed from a role with no error, and within an hour the role was denied an
  action that this policy allowed and that no other known inline policy allows.
runbook: >
  Ask whoever removed the policy whether the workload should still have this access. If it should,
  put the last good document back.
shape: removal
evidence: denied
subject: principal
item: requestParameters.policyName
remove: [iam:DeleteRolePolicy]
apply: [iam:PutRolePolicy]
create: [iam:CreateRole]
destroy: [iam:DeleteRole]
within: 1h
quiet: 1h
yields_to:
  - {rule: iam-inline-policy-lost, same_item: true}
