# promtool test rules deploy/prometheus/rules.test.yaml
# Each case has a sample a minute, and two replicas, a and b, where that matters.
rule_files: [detector.rules.yaml, incidents.rules.yaml]
evaluation_interval: 1m

tests:
  - name: down only when the last replica is
    interval: 1m
    input_series:
      - {series: 'up{job="cloudtrail-detector", instance="a"}', values: 0x30}
      - {series: 'up{job="cloudtrail-detector", instance="b"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 14m, alertname: DetectorDown}
      - eval_time: 17m
        alertname: DetectorDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of the detector is running, so a lost policy would page no one.
              description: Read its log. Events wait in the source, and are read when it is back.

  - name: the store is down when no replica can read it
    interval: 1m
    input_series:
      - {series: 'detector_store_up{job="cloudtrail-detector", instance="a"}', values: 0x30}
      - {series: 'detector_store_up{job="cloudtrail-detector", instance="b"}', values: 1x10 0x20}
    alert_rule_test:
      - {eval_time: 14m, alertname: DetectorStoreDown}
      - eval_time: 17m
        alertname: DetectorStoreDown
        exp_alerts:
          - exp_labels: {job: cloudtrail-detector, severity: critical}
            exp_annotations:
              summary: The detector cannot read its store.
              description: Nothing is read or sent until it can. Run `detector doctor`.

  - name: a loop that stalls on any replica
    interval: 1m
    input_series:
      - {series: 'detector_loop_stalled_seconds{job="cloudtrail-detector", instance="a", loop="scheduler"}', values: 2x20}
      - {series: 'detector_loop_stalled_seconds{job="cloudtrail-detector", instance="b", loop="scheduler"}', values: 2x10 62+60x10}
    alert_rule_test:
      - {eval_time: 12m, alertname: DetectorStalled}
      - eval_time: 14m
        alertname: DetectorStalled
        exp_alerts:
          - exp_labels: {job: cloudtrail-detector, loop: scheduler, severity: critical}
            exp_annotations:
              summary: The detector's scheduler is making no progress, so pages may be held up.
              description: Restart it. If that does not help, look for a session that holds locks in its store.

  - name: a step of the clock that lasts, or events from the future
    interval: 1m
    input_series:
      - {series: 'detector_clock_step_seconds{job="cloudtrail-detector"}', values: 0 10800x3 0x5 -600x15 0x40}
      - {series: 'detector_events_ignored_total{job="cloudtrail-detector", reason="future"}', values: 0x40 1+1x20}
    alert_rule_test:
      - {eval_time: 15m, alertname: DetectorClockWrong}
      - eval_time: 25m
        alertname: DetectorClockWrong
        exp_alerts: &clock_wrong
          - exp_labels: {job: cloudtrail-detector, severity: warning}
            exp_annotations:
              summary: The detector's clock disagrees with CloudTrail's.
              description: Check the time on its host, or on PostgreSQL's. It follows a step after an hour.
      - {eval_time: 35m, alertname: DetectorClockWrong}
      - {eval_time: 55m, alertname: DetectorClockWrong, exp_alerts: *clock_wrong}

  - name: something left out
    interval: 1m
    input_series:
      - {series: 'detector_isolated_total{job="cloudtrail-detector", stage="fold"}', values: 0x10 1x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: DetectorLeftSomethingOut}
      - eval_time: 15m
        alertname: DetectorLeftSomethingOut
        exp_alerts:
          - exp_labels: {job: cloudtrail-detector, stage: fold, severity: warning}
            exp_annotations:
              summary: The detector failed to fold something, and went on without it.
              description: Its log names the subject or the incident. Look at that by hand, and report the error.

  - name: a source is down when any replica cannot read its share
    interval: 1m
    input_series:
      - {series: 'detector_source_up{job="cloudtrail-detector", instance="a", source="events"}', values: 1x30}
      - {series: 'detector_source_up{job="cloudtrail-detector", instance="b", source="events"}', values: 0x2 1x7 0x20}
    alert_rule_test:
      - {eval_time: 6m, alertname: DetectorSourceDown}
      - eval_time: 17m
        alertname: DetectorSourceDown
        exp_alerts:
          - exp_labels: {job: cloudtrail-detector, source: events, severity: critical}
            exp_annotations:
              summary: The detector cannot read source events.
              description: Its log has the error, and `detector doctor` says how to mend it.

  - name: a backlog is one alert, and not a silent account
    interval: 1m
    input_series:
      - {series: 'detector_source_lag_seconds{job="cloudtrail-detector", instance="a", source="events"}', values: 0+60x60}
      - {series: 'detector_source_lag_seconds{job="cloudtrail-detector", instance="b", source="events"}', values: 0+60x60}
      - {series: 'detector_heartbeat_timestamp_seconds{job="cloudtrail-detector", account="1", region="us-east-1"}', values: 0x60}
      - {series: 'detector_heartbeat_timestamp_seconds{job="cloudtrail-detector", account="2", region="us-east-1"}', values: 0+60x20 1200x40}
    alert_rule_test:
      - {eval_time: 12m, alertname: DetectorBehind}
      - {eval_time: 30m, alertname: DetectorAccountSilent}
      - {eval_time: 50m, alertname: DetectorAllAccountsSilent}
      - eval_time: 20m
        alertname: DetectorBehind
        exp_alerts:
          - exp_labels: {job: cloudtrail-detector, source: events, severity: warning}
            exp_annotations:
              summary: The detector is 20m 0s behind on source events.
              description: Alerts are late by as much. Look at its CPU and its store, or add replicas.

  - name: one account goes silent, and later all do
    interval: 1m
    input_series:
      - {series: 'detector_source_lag_seconds{job="cloudtrail-detector", source="events"}', values: 0x70}
      - {series: 'detector_heartbeat_timestamp_seconds{job="cloudtrail-detector", instance="a", account="1", region="us-east-1"}', values: 0x70}
      - {series: 'detector_heartbeat_timestamp_seconds{job="cloudtrail-detector", instance="b", account="1", region="us-east-1"}', values: 0x70}
      - {series: 'detector_heartbeat_timestamp_seconds{job="cloudtrail-detector", instance="a", account="2", region="us-east-1"}', values: 0+60x30 1800x40}
      - {series: 'detector_heartbeat_timestamp_seconds{job="cloudtrail-detector", instance="b", account="2", region="us-east-1"}', values: 0+60x30 1800x40}
    alert_rule_test:
      - {eval_time: 20m, alertname: DetectorAccountSilent}
      - eval_time: 30m
        alertname: DetectorAccountSilent
        exp_alerts:
          - exp_labels: {job: cloudtrail-detector, account: "1", region: us-east-1, severity: warning}
            exp_annotations:
              summary: Account 1 has gone silent in us-east-1.
              description: Check its forwarder stack and the central bus's policy, then backfill the gap.
      - {eval_time: 30m, alertname: DetectorAllAccountsSilent}
      - {eval_time: 60m, alertname: DetectorAccountSilent}
      - eval_time: 60m
        alertname: DetectorAllAccountsSilent
        exp_alerts:
          - exp_labels: {job: cloudtrail-detector, severity: critical}
            exp_annotations:
              summary: No heartbeat has reached the detector for 30m 0s.
              description: The central rules or the queue's policy are broken. Run `detector doctor`.

  - name: of two new accounts, one never sends a heartbeat
    interval: 1m
    input_series:
      - {series: 'detector_heartbeat_expected{job="cloudtrail-detector", instance="a", account="1"}', values: 1x40}
      - {series: 'detector_heartbeat_expected{job="cloudtrail-detector", instance="a", account="2"}', values: 1x40}
      - {series: 'detector_heartbeat_expected{job="cloudtrail-detector", instance="b", account="2"}', values: 1x40}
      - {series: 'detector_heartbeat_timestamp_seconds{job="cloudtrail-detector", account="1", region="us-east-1"}', values: _x10 600+60x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: DetectorAccountNeverHeard}
      - eval_time: 35m
        alertname: DetectorAccountNeverHeard
        exp_alerts:
          - exp_labels: {job: cloudtrail-detector, account: "2", severity: warning}
            exp_annotations:
              summary: Account 2 should send heartbeats, and none is on record.
              description: Deploy the forwarder there, or list the account under `without_heartbeats`.

  - name: the organisation is read between failures, and later not at all
    interval: 1m
    input_series:
      - {series: 'detector_organization_reads_total{job="cloudtrail-detector", outcome="failed"}', values: 0+1x130}
      - {series: 'detector_organization_reads_total{job="cloudtrail-detector", outcome="ok"}', values: 0+1x60 60x70}
    alert_rule_test:
      - {eval_time: 70m, alertname: DetectorCannotReadOrganization}
      - eval_time: 130m
        alertname: DetectorCannotReadOrganization
        exp_alerts:
          - exp_labels: {job: cloudtrail-detector, severity: warning}
            exp_annotations:
              summary: The detector keeps failing to read AWS Organizations.
              description: It goes on with the accounts that it knows, and misses new ones. Run `detector doctor`.

  - name: an account forwards, but not from the region of IAM
    interval: 1m
    input_series:
      - {series: 'detector_heartbeat_timestamp_seconds{job="cloudtrail-detector", account="1", region="eu-west-1"}', values: 0+60x40}
      - {series: 'detector_heartbeat_timestamp_seconds{job="cloudtrail-detector", account="1", region="us-east-1"}', values: 0+60x40}
      - {series: 'detector_heartbeat_timestamp_seconds{job="cloudtrail-detector", account="2", region="eu-west-1"}', values: 0+60x40}
    alert_rule_test:
      - {eval_time: 20m, alertname: DetectorIamRegionMissing}
      - eval_time: 35m
        alertname: DetectorIamRegionMissing
        exp_alerts:
          - exp_labels: {job: cloudtrail-detector, account: "2", severity: warning}
            exp_annotations:
              summary: Account 2 forwards events, but not from the region that has IAM's.
              description: Deploy the forwarder in us-east-1 too, or its lost policies go unseen.

  - name: no events, until a heartbeat shows that it is only quiet
    interval: 1m
    input_series:
      - {series: 'detector_events_total{job="cloudtrail-detector", instance="a", source="events"}', values: 0x120}
      - {series: 'detector_events_total{job="cloudtrail-detector", instance="b", source="events"}', values: 0+1x40 40x80}
      - {series: 'detector_heartbeat_timestamp_seconds{job="cloudtrail-detector", account="1", region="us-east-1"}', values: _x110 6600x10}
    alert_rule_test:
      - {eval_time: 60m, alertname: DetectorNoEvents}
      - eval_time: 105m
        alertname: DetectorNoEvents
        exp_alerts:
          - exp_labels: {job: cloudtrail-detector, severity: warning}
            exp_annotations:
              summary: Neither events nor heartbeats reach the detector.
              description: Its sources answer, but nothing feeds them. Run `detector doctor`.
      - {eval_time: 115m, alertname: DetectorNoEvents}

  - name: records are rejected, and then no longer
    interval: 1m
    input_series:
      - {series: 'detector_events_rejected_total{job="cloudtrail-detector", source="events", reason="malformed"}', values: 0x10 3x30}
    alert_rule_test:
      - {eval_time: 9m, alertname: DetectorRecordsRejected}
      - eval_time: 12m
        alertname: DetectorRecordsRejected
        exp_alerts:
          - exp_labels: {job: cloudtrail-detector, source: events, reason: malformed, severity: warning}
            exp_annotations:
              summary: Source events has records that cannot be read (malformed).
              description: "`detector quarantine` shows them."
      - {eval_time: 30m, alertname: DetectorRecordsRejected}

  - name: a gap found before the first scrape, and one found later
    interval: 1m
    input_series:
      - {series: 'detector_source_gaps_total{job="cloudtrail-detector", source="events"}', values: 1x80 2x20}
    alert_rule_test:
      - eval_time: 5m
        alertname: DetectorRecordsExpired
        exp_alerts: &expired
          - exp_labels: {job: cloudtrail-detector, source: events, severity: warning}
            exp_annotations:
              summary: Records left source events before the detector read them.
              description: Its log says which. Load that period from the trail with `detector backfill`.
      - {eval_time: 70m, alertname: DetectorRecordsExpired}
      - {eval_time: 90m, alertname: DetectorRecordsExpired, exp_alerts: *expired}

  - name: one receiver keeps failing, one recovers, and one is only busy
    interval: 1m
    input_series:
      - {series: 'detector_notifications_pending{job="cloudtrail-detector", instance="a", receiver="pagerduty"}', values: 1x20}
      - {series: 'detector_notifications_pending{job="cloudtrail-detector", instance="b", receiver="pagerduty"}', values: 1x20}
      - {series: 'detector_notifications_total{job="cloudtrail-detector", instance="b", receiver="pagerduty", outcome="refused"}', values: 0 1x4 2x4 3x10}
      - {series: 'detector_notifications_pending{job="cloudtrail-detector", receiver="slack"}', values: 1x2 0x18}
      - {series: 'detector_notifications_total{job="cloudtrail-detector", receiver="slack", outcome="failed"}', values: 0 2x20}
      - {series: 'detector_notifications_pending{job="cloudtrail-detector", receiver="webhook"}', values: 5x20}
      - {series: 'detector_notifications_total{job="cloudtrail-detector", receiver="webhook", outcome="sent"}', values: 0+9x20}
    alert_rule_test:
      - {eval_time: 3m, alertname: DetectorCannotDeliver}
      - eval_time: 10m
        alertname: DetectorCannotDeliver
        exp_alerts:
          - exp_labels: {job: cloudtrail-detector, receiver: pagerduty, severity: critical}
            exp_annotations:
              summary: The detector cannot deliver alerts to pagerduty.
              description: Someone may be missing a page. Run `detector incidents list`, then `detector doctor --send-test`.

  - name: drills that stop or never succeed are overdue, and one that is not scheduled is not
    interval: 1m
    input_series:
      - {series: 'detector_drill_interval_seconds{job="cloudtrail-detector", account="passing"}', values: 3600x150}
      - {series: 'detector_drill_interval_seconds{job="cloudtrail-detector", account="stopped"}', values: 3600x150}
      - {series: 'detector_drill_interval_seconds{job="cloudtrail-detector", account="never"}', values: 3600x150}
      - {series: 'detector_drill_last_success_timestamp_seconds{job="cloudtrail-detector", account="passing"}', values: 0x69 4200x59 7800x20}
      - {series: 'detector_drill_last_success_timestamp_seconds{job="cloudtrail-detector", account="stopped"}', values: 0x150}
      - {series: 'detector_drill_last_success_timestamp_seconds{job="cloudtrail-detector", account="by-hand"}', values: 0x150}
    alert_rule_test:
      - {eval_time: 50m, alertname: DetectorDrillOverdue}
      - eval_time: 140m
        alertname: DetectorDrillOverdue
        exp_alerts:
          - exp_labels: {job: cloudtrail-detector, account: "never", severity: warning}
            exp_annotations:
              summary: No recent drill shows that a lost policy in account never would page.
              description: The last drill's log names the stage that failed, and so does `detector drill`.
          - exp_labels: {job: cloudtrail-detector, account: "stopped", severity: warning}
            exp_annotations:
              summary: No recent drill shows that a lost policy in account stopped would page.
              description: The last drill's log names the stage that failed, and so does `detector drill`.

  - name: one failed look at IAM passes, and one every quarter of an hour does not
    interval: 1m
    input_series:
      - {series: 'detector_iam_looks_total{job="cloudtrail-detector", outcome="failed"}', values: 0 1x59 2x14 3x14 4x14 5x14}
    alert_rule_test:
      - {eval_time: 50m, alertname: DetectorCannotReadIam}
      - eval_time: 110m
        alertname: DetectorCannotReadIam
        exp_alerts:
          - exp_labels: {job: cloudtrail-detector, severity: warning}
            exp_annotations:
              summary: The detector keeps failing to read IAM in some account.
              description: Alerts from there may lack the document to restore. `detector doctor` names the account.

  - name: reads that stop while writes go on, and not those of an idle or a backfilled account
    interval: 1m
    input_series:
      - {series: 'detector_usage_last_success_timestamp_seconds{job="cloudtrail-detector", account="stopped", category="read"}', values: 0+60x60 3600x240}
      - {series: 'detector_usage_last_success_timestamp_seconds{job="cloudtrail-detector", account="stopped", category="write"}', values: 0+60x300}
      - {series: 'detector_usage_last_success_timestamp_seconds{job="cloudtrail-detector", account="sound", category="read"}', values: 0+60x300}
      - {series: 'detector_usage_last_success_timestamp_seconds{job="cloudtrail-detector", account="sound", category="write"}', values: 0+60x300}
      - {series: 'detector_usage_last_success_timestamp_seconds{job="cloudtrail-detector", account="idle", category="read"}', values: 0+60x60 3600x240}
      - {series: 'detector_usage_last_success_timestamp_seconds{job="cloudtrail-detector", account="idle", category="write"}', values: 0+60x60 3600x240}
      - {series: 'detector_usage_last_success_timestamp_seconds{job="cloudtrail-detector", account="backfilled", category="read"}', values: 0x10 600x290}
      - {series: 'detector_usage_last_success_timestamp_seconds{job="cloudtrail-detector", account="backfilled", category="write"}', values: 0+60x300}
    alert_rule_test:
      - {eval_time: 260m, alertname: DetectorReadsStopped}
      - eval_time: 280m
        alertname: DetectorReadsStopped
        exp_alerts:
          - exp_labels: {job: cloudtrail-detector, account: stopped, severity: warning}
            exp_annotations:
              summary: Successful reads have stopped arriving from account stopped, while its writes go on.
              description: A read that stops working there may not page. Check its forwarder and the trail's queue, then backfill the gap.

  - name: an incident is counted once for two replicas, and info is left out
    interval: 1m
    input_series:
      - {series: 'detector_incidents_open{job="cloudtrail-detector", instance="a", rule="lost", severity="critical", account="1"}', values: 1x5 0x5}
      - {series: 'detector_incidents_open{job="cloudtrail-detector", instance="b", rule="lost", severity="critical", account="1"}', values: 1x5 0x5}
      - {series: 'detector_incidents_open{job="cloudtrail-detector", instance="a", rule="quota", severity="info", account="1"}', values: 1x10}
    alert_rule_test:
      - eval_time: 3m
        alertname: CloudTrailIncident
        exp_alerts:
          - exp_labels: {job: cloudtrail-detector, rule: lost, account: "1", severity: critical}
            exp_annotations:
              summary: "lost: 1 open in account 1."
              description: "`detector incidents list` and the detector's page have the cause and the way back."
      - {eval_time: 8m, alertname: CloudTrailIncident}
