id: access-in-use-removed
severity: warning
title: "{subject} {loss}, which may break a workload"
description: >
  A change took what a call in use needs, and five minutes on it is not back and the call has not
  worked since. Or a role was created again, and a policy still names the old one.
runbook: >
  The next call that needs this access is likely to be denied, and many denials never reach a trail.
  Put the access back, or resolve this if it is no longer needed. A policy that names a recreated
  role must be saved again.

shape: removal
evidence: in_use
grants: all
inherit_exclusions: true
wait: 5m
quiet: 26h

tests:
  - name: a policy goes whose action was called in three different hours
    fires: true
    events:
      - &put
        action: iam:PutRolePolicy
        request:
          roleName: api
          policyName: app
          policyDocument: {Statement: [{Effect: Allow, Action: "sqs:*", Resource: "*"}]}
      - &used {action: sqs:ListQueues, caller: api, times: 3, every: 1h}
      - &delete {at: 1d, action: iam:DeleteRolePolicy, request: {roleName: api, policyName: app}}
    now: 25h
    expect: {subject: role/api, missing: [app], status: open}
  - name: the call goes on working
    fires: false
    events: [*put, *used, *delete, {<<: *used, at: 1442m}]
    now: 25h
  - name: it was called only once
    fires: false
    events: [*put, {<<: *used, times: 1}, *delete]
    now: 25h
