id: iam-policy-near-quota
severity: info
title: "{subject} is near the size limit for inline policies"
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
