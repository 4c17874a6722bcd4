id: working-call-denied
severity: critical
title: "{denied} was denied {missing}, which used to work"
description: >
  A workload is denied a call that worked in the last 35 days, and the ledger shows no loss. Either a
  change touched the call just before, such as an SCP or an added Deny, or the call was in use and
  keeps being denied.
runbook: >
  Start with the first suspect, and undo it at its source if it was not meant to stop this call. With
  no suspect, start with the kind of policy that AWS blames.

shape: removal
evidence: worked
grants: all
# Over a day, so that a nightly job that is still broken is denied again before it ends.
quiet: 26h

tests:
  - name: an SCP is attached, and a call that worked is denied
    fires: true
    events:
      - &worked {action: ssm:GetParameter, caller: api}
      - at: 1h
        action: organizations:AttachPolicy
        request: {policyId: p-regionlock, targetId: "111122223333"}
      - &denied
        <<: *worked
        error: AccessDenied
        message: with an explicit deny in a service control policy
    expect: {subject: role/api, status: open}
  - name: the SCP is attached to another account
    fires: false
    events:
      - *worked
      - at: 1h
        action: organizations:AttachPolicy
        request: {policyId: p-regionlock, targetId: "444455556666"}
      - *denied
  - name: a call in use keeps being denied, with no change in sight
    fires: true
    events:
      - {<<: *worked, times: 3, every: 1h}
      - {<<: *denied, at: 3h, times: 3, every: 1m}
      - {at: 181m, action: sqs:ListQueues, caller: another}
    expect: {subject: role/api, status: open}
  - name: it works again
    fires: true
    events:
      - *worked
      - {at: 1h, action: iam:PutRolePolicy, request: {roleName: api, policyName: older-than-trail}}
      - {<<: *denied, message: null}
      - {<<: *worked, at: 2h}
    expect: {resolution: restored}
