id: s3-bucket-policy-lost
severity: critical
title: "{subject} has lost its bucket policy"
description: A bucket policy was deleted, and S3 refused the put that should have replaced it.
runbook: >
  What the policy allowed is refused now, and what it denied may be allowed. Put the last good
  document back, then mend the policy at its source.
shape: replace
remove: [s3:DeleteBucketPolicy]
apply: [s3:PutBucketPolicy]
create: [s3:CreateBucket]
destroy: [s3:DeleteBucket]
within: 15m
