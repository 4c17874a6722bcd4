id: eks-access-policy-lost
severity: critical
title: "{subject} lost the access policy {missing}"
description: >
  An access policy was taken from a cluster's access entry, and EKS refused what should have
  replaced it.
runbook: >
  Kubernetes now refuses the principal what only that policy allowed, and CloudTrail shows no denial
  of that. Associate it again, then mend the change at its source.

shape: replace
grants: [access-policy]

item_name: access policy
headline: {open: "lost {items}", ended: "was without {items}"}
restore:
  after: eks:DisassociateAccessPolicy
  call: eks:AssociateAccessPolicy
  parameters:
    clusterName: "{name}"
    principalArn: "{requestParameters.principalArn}"
    policyArn: "{requestParameters.policyArn}"
    accessScope: "{requestParameters.accessScope}"
  read:
    call: eks:ListAssociatedAccessPolicies
    parameters: {clusterName: "{name}", principalArn: "{requestParameters.principalArn}"}
    path: associatedAccessPolicies
  note: Associate {item} again, with its scope.

tests:
  - name: one policy gives way to another, which is refused
    fires: true
    request: &association
      name: main
      principalArn: "arn%3Aaws%3Aiam%3A%3A111122223333%3Arole%2Fdeploy"
      policyArn: arn:aws:eks::aws:cluster-access-policy/AmazonEKSEditPolicy
    events:
      - &disassociate {action: eks:DisassociateAccessPolicy}
      - &associate
        action: eks:AssociateAccessPolicy
        request: {policyArn: "arn:aws:eks::aws:cluster-access-policy/AmazonEKSEditorPolicy"}
        error: InvalidParameterException
    expect:
      subject: cluster/main
      missing: ["AmazonEKSEditPolicy for arn:aws:iam::111122223333:role/deploy"]
      status: open
  - name: the same policy is refused to another principal
    fires: false
    request: *association
    events:
      - *disassociate
      - {<<: *associate, request: {principalArn: "arn:aws:iam::111122223333:role/auditor"}}
