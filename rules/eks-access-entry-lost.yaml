id: eks-access-entry-lost
severity: critical
title: "{subject} lost the access entry of {missing}"
description: >
  A cluster's access entry was deleted, and EKS refused the one that should have replaced it.
runbook: >
  Unless the aws-auth ConfigMap admits it, the principal cannot use the cluster now, and CloudTrail
  shows no denial of that. Put the entry back, then mend the change at its source.

shape: replace
grants: [access-entry]

item_name: access entry
headline: {open: "lost {items}", ended: "was without {items}"}
restore:
  after: eks:DeleteAccessEntry
  call: eks:CreateAccessEntry
  parameters:
    clusterName: "{name}"
    principalArn: "{item}"
    type: "{requestParameters.type}"
    username: "{requestParameters.username?}"
    kubernetesGroups: "{requestParameters.kubernetesGroups?}"
  read:
    call: eks:DescribeAccessEntry
    parameters: {clusterName: "{name}", principalArn: "{item}"}
    path: accessEntry
  note: Create the access entry of {item} again, with its type, username and groups.

tests:
  - name: deleted, and the new one is refused
    fires: true
    request: &entry {name: main, principalArn: "arn:aws:iam::111122223333:role/nodes"}
    events:
      - &delete
        action: eks:DeleteAccessEntry
        request: {principalArn: "arn%3Aaws%3Aiam%3A%3A111122223333%3Arole%2Fnodes"}
      - &create {action: eks:CreateAccessEntry, error: InvalidParameterException}
    expect: {subject: cluster/main, missing: ["arn:aws:iam::111122223333:role/nodes"], status: open}
  - name: one entry is retired while another principal's is refused
    fires: false
    request: *entry
    events:
      - *delete
      - {<<: *create, request: {principalArn: "arn:aws:iam::111122223333:role/auditor"}}
  - name: a teardown, and a create that finds no cluster
    fires: false
    request: *entry
    events:
      - *delete
      - {action: eks:DeleteCluster}
      - {<<: *create, error: ResourceNotFoundException, message: "No cluster found for name: main."}
