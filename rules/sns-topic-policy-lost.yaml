id: sns-topic-policy-lost
severity: critical
title: "{subject} lost its topic policy"
description: >
  A topic's policy was reset to the default, and SNS refused the one that should have replaced it.
runbook: >
  Other accounts and services cannot publish to the topic now. Put the last good document back,
  then mend the policy at its source.

shape: replace
grants: [topic-policy]

item_name: topic policy
headline: {open: lost its topic policy, ended: was without its topic policy}
restore:
  after: sns:SetTopicAttributes
  call: sns:SetTopicAttributes
  parameters:
    TopicArn: arn:{partition}:sns:{region}:{account}:{name}
    AttributeName: Policy
    AttributeValue: "{document}"
  note: Put back the topic policy.
  read:
    call: sns:GetTopicAttributes
    parameters: {TopicArn: "arn:{partition}:sns:{region}:{account}:{name}"}
    path: Attributes.Policy

tests:
  - name: reset, and the new one is refused
    fires: true
    request: &topic {topicArn: "arn:aws:sns:us-east-1:111122223333:orders", attributeName: Policy}
    events:
      - action: sns:SetTopicAttributes
        request:
          attributeValue: >-
            {"Statement": [{"Sid": "__default_statement_ID", "Effect": "Allow",
            "Condition": {"StringEquals": {"AWS:SourceOwner": "111122223333"}}}]}
      - &set
        action: sns:SetTopicAttributes
        request: {attributeValue: '{"Statement": []}'}
        error: InvalidParameter
    expect: {subject: topic/orders, status: open}
  - name: a refused edit leaves the old policy in place
    fires: false
    request: *topic
    events: [*set]
