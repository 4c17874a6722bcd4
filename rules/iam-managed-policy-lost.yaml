id: iam-managed-policy-lost
severity: critical
title: "{subject} was deleted and could not be created again"
description: >
  A managed policy was deleted, and IAM refused to create its replacement. Terraform replaces a
  policy in this order when its name, path or description changes.
runbook: >
  A policy must be detached before it can be deleted, so everything that used it lacks it now.
  Create it again from the last good document, attach it where it was, then mend it at its source.

shape: replace
grants: [policy]
within: 15m

# The ledger judges this rule. These keys serve only an override that switches `grants` off.
remove: [iam:DeletePolicy]
apply: [iam:CreatePolicy]
revise:
  - iam:SetDefaultPolicyVersion
  - {action: iam:CreatePolicyVersion, requestParameters.setAsDefault: true}

item_name: managed policy
headline: {open: was deleted, ended: was out of force}
restore:
  after: iam:DeletePolicy
  call: iam:CreatePolicy
  parameters: {PolicyName: "{name}", Path: "{policy_path?}", PolicyDocument: "{document}"}
  note: Create the policy {name} again.
tests:
  - name: a replacement that is too large
    fires: true
    events:
      - &delete
        action: iam:DeletePolicy
        request: {policyArn: "arn:aws:iam::111122223333:policy/teams/shared"}
      - {action: iam:CreatePolicy, request: {policyName: shared}, error: LimitExceeded}
    expect: {subject: policy/shared, status: open}
  - name: a healthy replacement
    fires: false
    events:
      - *delete
      - {action: iam:CreatePolicy, request: {policyName: shared}}
  - name: a refused version, which leaves the default in force
    fires: false
    request: {policyArn: "arn:aws:iam::111122223333:policy/shared"}
    events:
      - {action: iam:DeletePolicyVersion}
      - {action: iam:CreatePolicyVersion, error: MalformedPolicyDocument}
