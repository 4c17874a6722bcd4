id: iam-recreated-without-access
severity: critical
title: "{subject} {loss} through a delete and a create"
description: >
  A role or a managed policy was deleted and created again under its name, as Terraform does when
  its path changes, and five minutes on none of the access is back.
runbook: >
  Policies and attachments that are managed apart from it went with the old one. Run the apply
  again, which will see that they are gone, or put them back.

shape: removal
evidence: recreated
grants: [inline, attachment]
inherit_exclusions: true
within: 2m
wait: 5m
quiet: null

tests:
  - name: a role is replaced, and its policy is not
    fires: true
    request: &role {roleName: api}
    events:
      - &put
        action: iam:PutRolePolicy
        request:
          roleName: api
          policyName: app
          policyDocument: {Statement: [{Effect: Allow, Action: "sqs:*", Resource: "*"}]}
      - &delete {at: 1d, action: iam:DeleteRolePolicy, request: {roleName: api, policyName: app}}
      - {action: iam:DeleteRole}
      - {action: iam:CreateRole}
    now: 2d
    expect: {subject: role/api, missing: [app], status: open}
  - name: a role is replaced with its policy
    fires: false
    request: *role
    events: [*put, *delete, {action: iam:DeleteRole}, {action: iam:CreateRole}, *put]
    now: 2d
