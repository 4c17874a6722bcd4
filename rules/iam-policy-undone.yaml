id: iam-policy-undone
severity: warning
title: "{subject} was given policy {missing} and lost it again at once"
description: >
  A caller put or attached a policy and removed it within two minutes, and five minutes on it is not
  back. The grant was new; for one that had been standing, see iam-access-undone.
runbook: >
  Unless the grant was meant to be brief, the tool believes in a policy that is not there. Run the
  apply again, or put the document back.
shape: removal
evidence: undone
subject: principal
item: policy
remove:
  - action: [iam:DeleteRolePolicy, iam:DeleteUserPolicy, iam:DeleteGroupPolicy]
    # `detector restore` puts this one for a few seconds.
    not: {requestParameters.policyName: detector-restore-guard}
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
standing_after: 2m
quiet: 1d
headline: {open: "lost {items}", ended: "was without {items}"}
yields_to: auto
tests:
  - name: the old resource deletes what the new one wrote
    fires: true
    request: &app {roleName: api, policyName: app}
    events:
      - {action: iam:PutRolePolicy}
      - {action: iam:DeleteRolePolicy}
    now: 10m
    expect: {subject: role/api, missing: [app]}
  - name: it is back within five minutes
    fires: false
    request: *app
    events:
      - {action: iam:PutRolePolicy}
      - {action: iam:DeleteRolePolicy}
      - {at: 4m, action: iam:PutRolePolicy}
    now: 10m
  - name: a temporary role
    fires: false
    request: *app
    events:
      - {action: iam:PutRolePolicy}
      - {action: iam:DeleteRolePolicy}
      - {action: iam:DeleteRole}
    now: 10m
  - name: someone else takes the policy away
    fires: false
    request: *app
    events:
      - {action: iam:PutRolePolicy}
      - {action: iam:DeleteRolePolicy, caller: security}
    now: 10m
