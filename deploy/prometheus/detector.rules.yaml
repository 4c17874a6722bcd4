# Alerts on the detector itself, which is silent when it is broken. They expect the scrape job to
# be named cloudtrail-detector; under another name, DetectorDown fires.
#
# Gauges that come from the store are the same on every replica, so they take `max`. Counters
# belong to one process, so they take `sum`.
groups:
  - name: cloudtrail-detector
    rules:
      - alert: DetectorDown
        expr: absent(up{job="cloudtrail-detector"} == 1)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No replica of the detector is running, so a lost policy would page no one.
          description: Read its log. Events wait in the source, and are read when it is back.

      - alert: DetectorStoreDown
        expr: max by (job) (detector_store_up{job="cloudtrail-detector"}) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The detector cannot read its store.
          description: Nothing is read or sent until it can. Run `detector doctor`.

      - alert: DetectorStalled
        expr: max by (job, loop) (detector_loop_stalled_seconds{job="cloudtrail-detector"}) > 60
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The detector's {{ $labels.loop }} is making no progress, so pages may be held up.
          description: Restart it. If that does not help, look for a session that holds locks in its store.

      - alert: DetectorClockWrong
        expr: |
          group by (job) (
            abs(detector_clock_step_seconds{job="cloudtrail-detector"}) > 60
            or increase(detector_events_ignored_total{job="cloudtrail-detector", reason="future"}[30m]) > 0
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The detector's clock disagrees with CloudTrail's.
          description: Check the time on its host, or on PostgreSQL's. It follows a step after an hour.

      - alert: DetectorLeftSomethingOut
        expr: sum by (job, stage) (increase(detector_isolated_total{job="cloudtrail-detector"}[2h])) > 0
        labels:
          severity: warning
        annotations:
          summary: The detector failed to {{ $labels.stage }} something, and went on without it.
          description: Its log names the subject or the incident. Look at that by hand, and report the error.

      - alert: DetectorSourceDown
        expr: min by (job, source) (detector_source_up{job="cloudtrail-detector"}) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The detector cannot read source {{ $labels.source }}.
          description: Its log has the error, and `detector doctor` says how to mend it.

      - alert: DetectorBehind
        expr: max by (job, source) (detector_source_lag_seconds{job="cloudtrail-detector"}) > 300
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The detector is {{ $value | humanizeDuration }} behind on source {{ $labels.source }}.
          description: Alerts are late by as much. Look at its CPU and its store, or add replicas.

      # Heartbeats come every 5 minutes. A backlog delays them too, and has an alert of its own.
      - alert: DetectorAllAccountsSilent
        expr: |
          time() - max by (job) (detector_heartbeat_timestamp_seconds{job="cloudtrail-detector"}) > 900
          unless on (job) detector_source_lag_seconds{job="cloudtrail-detector"} > 300
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No heartbeat has reached the detector for {{ $value | humanizeDuration }}.
          description: The central rules or the queue's policy are broken. Run `detector doctor`.

      - alert: DetectorAccountSilent
        expr: |
          time() - max by (job, account, region) (detector_heartbeat_timestamp_seconds{job="cloudtrail-detector"}) > 900
          and on (job) time() - detector_heartbeat_timestamp_seconds{job="cloudtrail-detector"} <= 900
          unless on (job) detector_source_lag_seconds{job="cloudtrail-detector"} > 300
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Account {{ $labels.account }} has gone silent in {{ $labels.region }}.
          description: Check its forwarder stack and the central bus's policy, then backfill the gap.

      - alert: DetectorAccountNeverHeard
        expr: |
          group by (job, account) (detector_heartbeat_expected{job="cloudtrail-detector"})
          unless on (job, account) detector_heartbeat_timestamp_seconds{job="cloudtrail-detector"}
          unless on (job) detector_source_lag_seconds{job="cloudtrail-detector"} > 300
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Account {{ $labels.account }} should send heartbeats, and none is on record.
          description: Deploy the forwarder there, or list the account under `without_heartbeats`.

      - alert: DetectorIamRegionMissing
        expr: |
          group by (job, account) (detector_heartbeat_timestamp_seconds{job="cloudtrail-detector"})
          unless on (job, account)
          detector_heartbeat_timestamp_seconds{job="cloudtrail-detector", region=~"us-east-1|us-gov-west-1|cn-north-1"}
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Account {{ $labels.account }} forwards events, but not from the region that has IAM's.
          description: Deploy the forwarder in us-east-1 too, or its lost policies go unseen.

      # With heartbeats, a quiet hour is only a quiet hour.
      - alert: DetectorNoEvents
        expr: |
          sum by (job) (increase(detector_events_total{job="cloudtrail-detector"}[30m])) == 0
          unless on (job) detector_heartbeat_timestamp_seconds{job="cloudtrail-detector"}
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Neither events nor heartbeats reach the detector.
          description: Its sources answer, but nothing feeds them. Run `detector doctor`.

      # Forwarding reads is optional, so this takes an account whose reads were arriving. A backfill
      # moves the time only once.
      - alert: DetectorReadsStopped
        expr: |
          max by (job, account) (detector_usage_last_success_timestamp_seconds{job="cloudtrail-detector", category="write"})
          - max by (job, account) (detector_usage_last_success_timestamp_seconds{job="cloudtrail-detector", category="read"})
          > 3 * 3600
          and on (job, account)
          changes(detector_usage_last_success_timestamp_seconds{job="cloudtrail-detector", category="read"}[12h]) >= 30
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Successful reads have stopped arriving from account {{ $labels.account }}, while its writes go on.
          description: A read that stops working there may not page. Check its forwarder and the trail's queue, then backfill the gap.

      - alert: DetectorRecordsRejected
        expr: sum by (job, source, reason) (increase(detector_events_rejected_total{job="cloudtrail-detector"}[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: Source {{ $labels.source }} has records that cannot be read ({{ $labels.reason }}).
          description: "`detector quarantine` shows them."

      # A gap is found at start-up, often before the first scrape, when there is no rise to see.
      - alert: DetectorRecordsExpired
        expr: |
          sum by (job, source) (
            increase(detector_source_gaps_total{job="cloudtrail-detector"}[1h]) > 0
            or (
              detector_source_gaps_total{job="cloudtrail-detector"} > 0
              unless detector_source_gaps_total{job="cloudtrail-detector"} offset 1h
            )
          )
        labels:
          severity: warning
        annotations:
          summary: Records left source {{ $labels.source }} before the detector read them.
          description: Its log says which. Load that period from the trail with `detector backfill`.

      - alert: DetectorCannotDeliver
        expr: |
          max by (job, receiver) (detector_notifications_pending{job="cloudtrail-detector"}) > 0
          and
          sum by (job, receiver) (increase(detector_notifications_total{job="cloudtrail-detector", outcome!="sent"}[15m])) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The detector cannot deliver alerts to {{ $labels.receiver }}.
          description: Someone may be missing a page. Run `detector incidents list`, then `detector doctor --send-test`.

      # The hour is the time that the drill itself may take.
      - alert: DetectorDrillOverdue
        expr: |
          max by (job, account) (detector_drill_interval_seconds{job="cloudtrail-detector"})
          unless
          time() - max by (job, account) (detector_drill_last_success_timestamp_seconds{job="cloudtrail-detector"})
          <= max by (job, account) (detector_drill_interval_seconds{job="cloudtrail-detector"})
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: No recent drill shows that a lost policy in account {{ $labels.account }} would page.
          description: The last drill's log names the stage that failed, and so does `detector drill`.

      - alert: DetectorCannotReadOrganization
        expr: |
          sum by (job) (increase(detector_organization_reads_total{job="cloudtrail-detector", outcome="failed"}[20m])) > 0
          unless
          sum by (job) (increase(detector_organization_reads_total{job="cloudtrail-detector", outcome="ok"}[20m])) > 0
        for: 45m
        labels:
          severity: warning
        annotations:
          summary: The detector keeps failing to read AWS Organizations.
          description: It goes on with the accounts that it knows, and misses new ones. Run `detector doctor`.

      - alert: DetectorCannotReadIam
        expr: sum by (job) (increase(detector_iam_looks_total{job="cloudtrail-detector", outcome="failed"}[20m])) > 0
        for: 45m
        labels:
          severity: warning
        annotations:
          summary: The detector keeps failing to read IAM in some account.
          description: Alerts from there may lack the document to restore. `detector doctor` names the account.
