id: sqs-queue-policy-lost
severity: critical
title: "{subject} lost its queue policy"
description: >
  A queue's policy was cleared, and SQS refused the one that should have replaced it.
runbook: >
  Other accounts and services cannot send to the queue now. Put the last good document back, then
  mend the policy at its source.

shape: replace
grants: [queue-policy]

item_name: queue policy
headline: {open: lost its queue policy, ended: was without its queue policy}
restore:
  after: sqs:SetQueueAttributes
  call: sqs:SetQueueAttributes
  parameters:
    QueueUrl: https://sqs.{region}.amazonaws.com/{account}/{name}
    Attributes: {Policy: "{document}"}
  note: Put back the queue policy.
  read:
    call: sqs:GetQueueAttributes
    parameters:
      QueueUrl: https://sqs.{region}.amazonaws.com/{account}/{name}
      AttributeNames: [Policy]
    path: Attributes.Policy

tests:
  - name: cleared, and the new one is refused
    fires: true
    request: &queue {queueUrl: "https://sqs.us-east-1.amazonaws.com/111122223333/orders"}
    events:
      - &clear {action: sqs:SetQueueAttributes, request: {attributes: {Policy: ""}}}
      - &set
        action: sqs:SetQueueAttributes
        request: {attributes: {Policy: '{"Statement": []}'}}
        error: InvalidAttributeValue
    expect: {subject: queue/orders, status: open}
  - name: a refused edit leaves the old policy in place
    fires: false
    request: *queue
    events: [*set]
