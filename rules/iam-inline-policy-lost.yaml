id: iam-inline-policy-lost
severity: critical
title: "{subject} lost inline policy {missing}"
description: >
  An inline policy was deleted from a role, user or group, and IAM refused the put that should
  have replaced it. Terraform and Crossplane change an inline policy in this order.
runbook: >
  What that policy alone allowed is gone now. Pause the controller if one manages the principal,
  put the last good document back, then mend the policy at its source.

shape: replace
grants: [inline]
within: 15m

# The ledger judges this rule. These keys serve only an override that switches `grants` off.
subject: principal
item: requestParameters.policyName
remove: [iam:DeleteRolePolicy, iam:DeleteUserPolicy, iam:DeleteGroupPolicy]
apply: [iam:PutRolePolicy, iam:PutUserPolicy, iam:PutGroupPolicy]
create: [iam:CreateRole, iam:CreateUser, iam:CreateGroup]
destroy: [iam:DeleteRole, iam:DeleteUser, iam:DeleteGroup]

item_name: inline policy
headline: {open: "lost {items}", ended: "was without {items}"}
restore:
  - after: iam:DeleteRolePolicy
    call: iam:PutRolePolicy
    parameters: {RoleName: "{name}", PolicyName: "{item}", PolicyDocument: "{document}"}
  - after: iam:DeleteUserPolicy
    call: iam:PutUserPolicy
    parameters: {UserName: "{name}", PolicyName: "{item}", PolicyDocument: "{document}"}
  - after: iam:DeleteGroupPolicy
    call: iam:PutGroupPolicy
    parameters: {GroupName: "{name}", PolicyName: "{item}", PolicyDocument: "{document}"}
tests:
  - name: a delete, and one refused put
    fires: true
    request: &app {roleName: api, policyName: app}
    events:
      - {action: iam:DeleteRolePolicy}
      - {action: iam:PutRolePolicy, error: MalformedPolicyDocument}
    now: 7d
    expect: {subject: role/api, missing: [app], status: open}
  - name: a rename whose put is refused
    fires: true
    request: *app
    events:
      - {action: iam:DeleteRolePolicy}
      - {action: iam:PutRolePolicy, request: {policyName: app-v2}, error: LimitExceeded}
    expect: {missing: [app]}
  - name: a controller retries until the policy is mended
    fires: true
    request: *app
    events:
      - {action: iam:DeleteRolePolicy}
      - {action: iam:PutRolePolicy, error: MalformedPolicyDocument, times: 30, every: 1m}
      - {action: iam:PutRolePolicy}
    expect: {failures: 30, resolution: restored}
  - name: a healthy edit
    fires: false
    request: *app
    events:
      - {action: iam:DeleteRolePolicy}
      - {action: iam:PutRolePolicy}
  - name: a refused put that leaves the old policy in place
    fires: false
    request: *app
    events:
      - {action: iam:PutRolePolicy, error: MalformedPolicyDocument}
  - name: a teardown, and a put that finds no role
    fires: false
    request: *app
    events:
      - {action: iam:DeleteRolePolicy}
      - {action: iam:DeleteRole}
      - {action: iam:PutRolePolicy, error: NoSuchEntity}
