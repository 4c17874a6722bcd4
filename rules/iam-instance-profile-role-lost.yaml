id: iam-instance-profile-role-lost
severity: critical
title: "{subject} lost its role {missing}"
description: >
  A role was removed from an instance profile, and IAM refused to add the next one.
runbook: >
  Instances with this profile get no credentials now. Add the role again, then mend the change.

shape: replace
grants: [instance-role]

item_name: role
headline: {open: "lost {items}", ended: "was without {items}"}
restore:
  after: iam:RemoveRoleFromInstanceProfile
  call: iam:AddRoleToInstanceProfile
  parameters: {InstanceProfileName: "{name}", RoleName: "{item}"}
  note: Add {item} to the profile {name} again.
  read:
    call: iam:GetInstanceProfile
    parameters: {InstanceProfileName: "{name}"}
    path: InstanceProfile.Roles

tests:
  - name: the caller may not pass the new role
    fires: true
    events:
      - &remove
        action: iam:RemoveRoleFromInstanceProfile
        request: {instanceProfileName: web, roleName: old}
      - action: iam:AddRoleToInstanceProfile
        error: AccessDenied
        message: "not authorized to perform: iam:PassRole on resource: arn:aws:iam::1:role/new"
    expect: {subject: instance-profile/web, missing: [old]}
  - name: a healthy swap
    fires: false
    events:
      - *remove
      - {action: iam:AddRoleToInstanceProfile, request: {instanceProfileName: web, roleName: new}}
