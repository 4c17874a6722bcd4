id: s3-bucket-policy-lost
severity: critical
title: "{subject} lost its bucket policy"
description: A bucket policy was deleted, and S3 refused the put that should have replaced it.
runbook: >
  What the policy allowed is refused now, and what it denied may be allowed. Put the last good
  document back, then mend the policy at its source.

shape: replace
grants: [bucket-policy]
within: 15m

# The ledger judges this rule. These keys serve only an override that switches `grants` off.
remove: [s3:DeleteBucketPolicy]
apply: [s3:PutBucketPolicy]
create: [s3:CreateBucket]
destroy: [s3:DeleteBucket]

item_name: bucket policy
headline: {open: lost its bucket policy, ended: was without its bucket policy}
restore:
  after: [s3:DeleteBucketPolicy, s3:PutBucketPolicy]
  call: s3:PutBucketPolicy
  parameters: {Bucket: "{name}", Policy: "{document}"}
  note: Put back the bucket policy.
  read: {call: s3:GetBucketPolicy, parameters: {Bucket: "{name}"}, path: Policy}
tests:
  - name: a delete, and a refused put
    fires: true
    request: &bucket {bucketName: invoices}
    events:
      - {action: s3:DeleteBucketPolicy}
      - {action: s3:PutBucketPolicy, error: MalformedPolicy}
    expect: {subject: bucket/invoices, status: open}
  - name: a healthy replacement
    fires: false
    request: *bucket
    events:
      - {action: s3:DeleteBucketPolicy}
      - {action: s3:PutBucketPolicy}
  - name: a teardown, and a put that finds no bucket
    fires: false
    request: *bucket
    events:
      - {action: s3:DeleteBucketPolicy}
      - {action: s3:DeleteBucket}
      - {action: s3:PutBucketPolicy, error: NoSuchBucket}
