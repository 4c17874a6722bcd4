id: iam-access-undone
severity: critical
title: "{subject} {loss}, which its own change had just written"
description: >
  Terraform, OpenTofu, Pulumi or a controller wrote a standing grant again and then removed it. Two
  resources manage one grant, as after a move from count to for_each, and the old one went last.
runbook: >
  The tool believes in a grant that is not there. Run the apply again, or put the grant back. A
  `moved` block prevents this.

shape: removal
evidence: undone
grants: all
inherit_exclusions: true
within: 2m
wait: 2m
standing_after: 2m
quiet: null

tests:
  - name: the old resource deletes what the new one wrote
    fires: true
    events:
      - &put
        action: iam:PutRolePolicy
        request:
          roleName: api
          policyName: app
          policyDocument: {Statement: [{Effect: Allow, Action: "sqs:*", Resource: "*"}]}
      - &again {<<: *put, at: 1d, record: &terraform {userAgent: terraform}}
      - &delete
        action: iam:DeleteRolePolicy
        request: {roleName: api, policyName: app}
        record: *terraform
    now: 2d
    expect: {subject: role/api, missing: [app], status: open}
  - name: it is back within two minutes
    fires: false
    events: [*put, *again, *delete, *put]
    now: 2d
  - name: a grant that was only ever brief
    fires: false
    events: [*again, *delete]
    now: 2d
