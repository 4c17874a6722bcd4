id: iam-removal-caused-denials
severity: critical
title: "{subject} {loss}, and a denial followed"
description: >
  Access was taken away with no error, by a removal, an edit or a boundary, and a workload was then
  denied it: within a day, or at any later time if the call had worked until then.
runbook: >
  Ask whoever made the change whether the workload should still have this access. If it should, put
  the last good document back.

shape: removal
evidence: denied
grants: all
within: 1d
# Over a day, so that a nightly job that is still broken is denied again before it ends.
quiet: 26h

tests:
  - name: the role is denied what the removed policy allowed
    fires: true
    events:
      - &put
        action: iam:PutRolePolicy
        request:
          roleName: api
          policyName: app
          policyDocument: {Statement: [{Effect: Allow, Action: "sqs:*", Resource: "*"}]}
      - &delete {at: 1d, action: iam:DeleteRolePolicy, request: {roleName: api, policyName: app}}
      - &denial {action: sqs:CreateQueue, caller: api, error: AccessDenied}
    expect: {subject: role/api, missing: [app]}
  - name: the role is denied something that it never had
    fires: false
    events:
      - *put
      - *delete
      - {action: sns:CreateTopic, caller: api, error: AccessDenied}
  - name: the denial blames a guardrail
    fires: false
    events:
      - *put
      - *delete
      - {<<: *denial, message: with an explicit deny in a service control policy}
  - name: a refused put already tells the story
    fires: false
    events:
      - *put
      - *delete
      - {<<: *put, error: LimitExceeded}
      - *denial
