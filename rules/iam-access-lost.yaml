id: iam-access-lost
severity: critical
title: "{subject} {loss}, and the write to make up for it was refused"
description: >
  A policy was narrowed, a boundary tightened or a role deleted, and IAM refused the write that
  should have made up for it, such as the second half of a policy that was split.
runbook: >
  The access is gone now. Put the earlier version back, then mend the refused change at its source.

shape: replace
grants: [narrowed, trust, key-policy]
inherit_exclusions: true

# Other rules borrow these. Of those for one call, the first whose values are known is used.
restore:
  - after: iam:DeleteRole
    call: iam:CreateRole
    parameters:
      RoleName: "{name}"
      AssumeRolePolicyDocument: "{document}"
      Path: "{path?}"
      PermissionsBoundary: "{previous?}"
      Tags: "{tags?}"
    note: >-
      Create the role {name} again. It gets a new id, so a trust, key or bucket policy that names
      it must be saved again.
  - after: iam:DeleteGroup
    call: iam:CreateGroup
    parameters: {GroupName: "{name}", Path: "{path?}"}
    note: Create the group {name} again.
  - after: iam:UpdateAssumeRolePolicy
    call: iam:UpdateAssumeRolePolicy
    parameters: {RoleName: "{name}", PolicyDocument: "{document}"}
  - after: iam:CreatePolicyVersion
    call: iam:SetDefaultPolicyVersion
    parameters: {PolicyArn: "{policy_arn}", VersionId: "{version}"}
    note: Make the earlier version of {item} the default again.
  - after: iam:CreatePolicyVersion
    call: iam:CreatePolicyVersion
    parameters: {PolicyArn: "{policy_arn}", PolicyDocument: "{document}", SetAsDefault: true}
    note: Put back the earlier version of {item}. If it has five, delete an old one first.
  - after: iam:PutRolePolicy
    call: iam:PutRolePolicy
    parameters: {RoleName: "{name}", PolicyName: "{item}", PolicyDocument: "{document}"}
  - after: iam:PutUserPolicy
    call: iam:PutUserPolicy
    parameters: {UserName: "{name}", PolicyName: "{item}", PolicyDocument: "{document}"}
  - after: iam:PutGroupPolicy
    call: iam:PutGroupPolicy
    parameters: {GroupName: "{name}", PolicyName: "{item}", PolicyDocument: "{document}"}
  - after: iam:PutRolePermissionsBoundary
    call: iam:PutRolePermissionsBoundary
    parameters: {RoleName: "{name}", PermissionsBoundary: "{previous}"}
    note: Put back the earlier boundary, unless the new one is a guardrail that must stay.
  - after: iam:PutRolePermissionsBoundary
    call: iam:DeleteRolePermissionsBoundary
    parameters: {RoleName: "{name}"}
    note: Take the boundary off, unless it is a guardrail that must stay. It had none before.
  - after: iam:PutUserPermissionsBoundary
    call: iam:PutUserPermissionsBoundary
    parameters: {UserName: "{name}", PermissionsBoundary: "{previous}"}
    note: Put back the earlier boundary, unless the new one is a guardrail that must stay.
  - after: iam:PutUserPermissionsBoundary
    call: iam:DeleteUserPermissionsBoundary
    parameters: {UserName: "{name}"}
    note: Take the boundary off, unless it is a guardrail that must stay. It had none before.
  - after: kms:PutKeyPolicy
    call: kms:PutKeyPolicy
    parameters: {KeyId: "{name}", PolicyName: default, Policy: "{document}"}
    note: Put back the key policy.

tests:
  - name: a policy is split, and its second half is refused
    fires: true
    events:
      - &put
        action: iam:PutRolePolicy
        request:
          roleName: api
          policyName: app
          policyDocument: {Statement: [{Effect: Allow, Action: "sqs:*", Resource: "*"}]}
      - &narrow
        at: 1d
        action: iam:PutRolePolicy
        request:
          roleName: api
          policyName: app
          policyDocument: {Statement: [{Effect: Allow, Action: "sqs:Get*", Resource: "*"}]}
      - {action: iam:CreatePolicy, request: {policyName: api-writes}, error: LimitExceeded}
    expect: {subject: role/api, missing: [app]}
  - name: a policy is narrowed while an unrelated one is refused
    fires: false
    events:
      - *put
      - *narrow
      - {action: iam:CreatePolicy, request: {policyName: billing}, error: LimitExceeded}
