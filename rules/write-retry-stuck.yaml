id: write-retry-stuck
severity: warning
title: "{action} for {subject} failed again and again with {error_code}"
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
    # Some services throttle under the code of a quota.
    - {error_code: LimitExceeded, error_message: Rate exceeded*}
    - error_code: DryRunOperation
    - requestParameters.dryRun: true
    # A mistyped password is no controller.
    - service: signin
per: [action, region, error_code]
count: 10
lasting: 5m
quiet: 10m
yields_to: auto
tests:
  - name: a database change is refused every minute
    fires: true
    request: &database {dBInstanceIdentifier: orders}
    events:
      - {action: rds:ModifyDBInstance, error: InvalidParameterCombination, times: 10, every: 1m}
    expect: {subject: orders, failures: 10}
  - name: a burst that is soon over
    fires: false
    request: *database
    events:
      - {action: rds:ModifyDBInstance, error: InvalidDBInstanceState, times: 30, every: 2s}
  - name: throttling
    fires: false
    request: *database
    events:
      - {action: rds:ModifyDBInstance, error: ThrottlingException, times: 10, every: 1m}
  - name: dry runs
    fires: false
    events:
      - {action: ec2:RunInstances, error: Client.DryRunOperation, times: 10, every: 1m}
  - name: a read that keeps finding nothing
    fires: false
    events:
      - {action: s3:GetBucketCors, error: NoSuchCORSConfiguration, times: 10, every: 1m}
