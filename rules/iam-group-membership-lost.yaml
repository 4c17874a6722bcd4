id: iam-group-membership-lost
severity: critical
title: "{subject} lost its membership of {missing}"
description: >
  A user was removed from a group, and IAM refused the grant that should have replaced it.
runbook: >
  What the group alone allowed is gone now. Add the user again, then mend the change at its source.

shape: replace
grants: [membership]

item_name: group
headline: {open: "lost {items}", ended: "was without {items}"}
restore:
  after: iam:RemoveUserFromGroup
  call: iam:AddUserToGroup
  parameters: {UserName: "{name}", GroupName: "{item}"}
  note: Add {name} to {item} again.

tests:
  - name: a move to a group that does not exist
    fires: true
    request: &old {userName: ops, groupName: readers}
    events:
      - {action: iam:RemoveUserFromGroup}
      - {action: iam:AddUserToGroup, request: {groupName: editors}, error: NoSuchEntity}
    expect: {subject: user/ops, missing: [readers]}
  - name: a healthy move
    fires: false
    request: *old
    events:
      - {action: iam:RemoveUserFromGroup}
      - {action: iam:AddUserToGroup, request: {groupName: editors}}
