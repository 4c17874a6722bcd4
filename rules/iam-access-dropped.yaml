id: iam-access-dropped
severity: warning
title: "{subject} {loss}, which may not have been meant"
description: >
  Access went in a run that also failed, or a person is denied it, or a call that was never seen to
  work is denied just after a change that touches it.
runbook: >
  Ask whoever made the change whether this access should be gone. If it should, resolve this; if
  not, put it back and finish the change.

shape: removal
evidence: suspected
grants: all
inherit_exclusions: true
within: 2m
wait: 2m
standing_after: 2m
person_within: 1d
unknown_within: 1h
quiet: 1d

tests:
  - name: a policy is removed, and the run fails before it adds the new one
    fires: true
    events:
      - &put
        action: iam:PutRolePolicy
        request:
          roleName: api
          policyName: app
          policyDocument: {Statement: [{Effect: Allow, Action: "sqs:*", Resource: "*"}]}
      - &delete {at: 1d, action: iam:DeleteRolePolicy, request: {roleName: api, policyName: app}}
      - {action: sns:CreateTopic, error: AuthorizationError}
    now: 25h
    expect: {subject: role/api, missing: [app], status: open}
  - name: a person is denied what was removed
    fires: true
    events:
      - *put
      - *delete
      - {action: sqs:ListQueues, caller: api, error: AccessDenied, record: {userAgent: Mozilla/5}}
  - name: a clean removal
    fires: false
    events: [*put, *delete]
    now: 25h
