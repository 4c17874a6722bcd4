id: write-retry-stuck
severity: warning
title: "{action} for {subject} keeps failing with {error_code}"
description: >
  One management write has failed ten times over at least five minutes, on one target and with one
  error. A controller is retrying a change that will not go through by itself.
runbook: >
  Find the resource in the controller that makes the call, and mend or revert the change there.
shape: repeat
match:
  failed: true
  write: true
  management: true
  not:
    - throttled: true
    - error_code: DryRunOperation
    - requestParameters.dryRun: true
    # A mistyped password is no controller.
    - service: signin
per: [action, region, error_code]
count: 10
lasting: 5m
quiet: 10m
yields_to:
  - iam-inline-policy-lost
  - iam-attachment-lost
  - iam-managed-policy-lost
  - s3-bucket-policy-lost
  - iam-removal-caused-denials
  - policy-rejected
