id: secret-policy-lost
severity: critical
title: "{subject} lost its resource policy"
description: >
  A secret's resource policy was deleted, and Secrets Manager refused the one that should have
  replaced it.
runbook: >
  Other accounts cannot read the secret now, and what the policy denied may be allowed. Put the last
  good document back, then mend the policy at its source.

shape: replace
grants: [secret-policy]

item_name: secret policy
headline: {open: lost its resource policy, ended: was without its resource policy}
restore:
  after: [secretsmanager:DeleteResourcePolicy, secretsmanager:PutResourcePolicy]
  call: secretsmanager:PutResourcePolicy
  parameters: {SecretId: "{name}", ResourcePolicy: "{document}"}
  note: Put back the secret's resource policy.

tests:
  - name: deleted by name, and the new one is refused by ARN
    fires: true
    request: &secret {secretId: prod/db}
    events:
      - &delete {action: secretsmanager:DeleteResourcePolicy}
      - &put
        action: secretsmanager:PutResourcePolicy
        request:
          secretId: arn:aws:secretsmanager:us-east-1:111122223333:secret:prod/db-AbC123
          resourcePolicy: '{"Statement": []}'
        error: PublicPolicyException
    expect: {subject: secret/prod/db, missing: [prod/db], status: open}
  - name: a refused edit leaves the old policy in place
    fires: false
    events: [*put]
  - name: a teardown, and a put that finds the secret marked for deletion
    fires: false
    request: *secret
    events:
      - *delete
      - {action: secretsmanager:DeleteSecret}
      - <<: *put
        error: InvalidRequestException
        message: You can't perform this operation on the secret because it was marked for deletion.
