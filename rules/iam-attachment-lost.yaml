id: iam-attachment-lost
severity: critical
title: "{subject} lost managed policy {missing}"
description: >
  A managed policy was detached from a role, user or group, and IAM refused the attach that should
  have followed: the new policy does not exist, the quota is full, or the caller may not attach it.
runbook: >
  What that policy alone allowed is gone now. Attach it again, then mend the change at its source.

shape: replace
grants: [attachment]
within: 15m

# The ledger judges this rule. These keys serve only an override that switches `grants` off.
subject: principal
item: requestParameters.policyArn
remove: [iam:DetachRolePolicy, iam:DetachUserPolicy, iam:DetachGroupPolicy]
apply: [iam:AttachRolePolicy, iam:AttachUserPolicy, iam:AttachGroupPolicy]
create: [iam:CreateRole, iam:CreateUser, iam:CreateGroup]
destroy: [iam:DeleteRole, iam:DeleteUser, iam:DeleteGroup]

item_name: managed policy
headline: {open: "lost {items}", ended: "was without {items}"}
restore:
  - after: iam:DetachRolePolicy
    call: iam:AttachRolePolicy
    parameters: {RoleName: "{name}", PolicyArn: "{policy_arn}"}
    note: Attach {item} again.
  - after: iam:DetachUserPolicy
    call: iam:AttachUserPolicy
    parameters: {UserName: "{name}", PolicyArn: "{policy_arn}"}
    note: Attach {item} again.
  - after: iam:DetachGroupPolicy
    call: iam:AttachGroupPolicy
    parameters: {GroupName: "{name}", PolicyArn: "{policy_arn}"}
    note: Attach {item} again.
tests:
  - name: a swap for a policy that does not exist
    fires: true
    request: &old {roleName: api, policyArn: "arn:aws:iam::111122223333:policy/old"}
    events:
      - {action: iam:DetachRolePolicy}
      - action: iam:AttachRolePolicy
        request: &new {policyArn: "arn:aws:iam::111122223333:policy/new"}
        error: NoSuchEntity
        message: Policy arn:aws:iam::111122223333:policy/new does not exist or is not attachable.
    expect: {title: role/api lost managed policy old}
  - name: a healthy swap
    fires: false
    request: *old
    events:
      - {action: iam:DetachRolePolicy}
      - {action: iam:AttachRolePolicy, request: *new}
  - name: an attach that finds no role
    fires: false
    request: *old
    events:
      - {action: iam:DetachRolePolicy}
      - action: iam:AttachRolePolicy
        error: NoSuchEntity
        message: The role with name api cannot be found.
