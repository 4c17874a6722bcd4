id: security-group-rules-lost
severity: critical
title: "{subject} lost its ingress rule for {missing}"
description: >
  Ingress rules were revoked from a security group, and EC2 refused their replacement.
runbook: >
  The revoked traffic is blocked now. Authorize the old rules again, then mend the change.

shape: replace
subject: requestParameters.groupId
# Rules go by their ports, which a change of addresses keeps.
item: ports
remove: ec2:RevokeSecurityGroupIngress
apply: ec2:AuthorizeSecurityGroupIngress
destroy: ec2:DeleteSecurityGroup
ignore:
  # A duplicate means that the rule is in place.
  error_code: [InvalidPermission.Duplicate, DryRunOperation]
within: 5m
same_caller_within: 2m

item_name: ingress rule
headline: {open: "lost {items} (by port)", ended: "was without {items} (by port)"}
restore:
  after: ec2:RevokeSecurityGroupIngress
  call: ec2:AuthorizeSecurityGroupIngress
  parameters: {GroupId: "{name}", IpPermissions: "{ip_permissions}"}

tests:
  - name: revoked, then authorize failed
    fires: true
    request: &https
      groupId: sg-0a1b2c3d4e5f60718
      ipPermissions:
        items:
          - {ipProtocol: tcp, fromPort: 443, toPort: 443, ipRanges: {items: [{cidrIp: 10.0.0.0/8}]}}
    events:
      - {action: ec2:RevokeSecurityGroupIngress}
      - {action: ec2:AuthorizeSecurityGroupIngress, error: Client.RulesPerSecurityGroupLimitExceeded}
    expect: {subject: sg-0a1b2c3d4e5f60718, missing: ["443"], status: open}
  - name: a healthy edit
    fires: false
    request: *https
    events:
      - {action: ec2:RevokeSecurityGroupIngress}
      - {action: ec2:AuthorizeSecurityGroupIngress}
  - name: the revoke found nothing to take
    fires: false
    request: *https
    events:
      - action: ec2:RevokeSecurityGroupIngress
        record: {responseElements: {revokedSecurityGroupRuleSet: {}}}
      - {action: ec2:AuthorizeSecurityGroupIngress, error: Client.RulesPerSecurityGroupLimitExceeded}
