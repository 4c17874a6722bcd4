# Alerts on incidents, for those who page only through Prometheus. Leave this file out if the
# detector tells PagerDuty or Alertmanager itself, or each incident pages twice. Those receivers say
# more, too: a metric names neither the role nor the fix, and knows nothing of `detector silence`.
groups:
  - name: cloudtrail-detector-incidents
    rules:
      # Every replica reports every incident, hence `max`. The severity is the incident's own.
      - alert: CloudTrailIncident
        expr: max by (job, rule, severity, account) (detector_incidents_open{job="cloudtrail-detector", severity!="info"}) > 0
        for: 1m
        annotations:
          summary: "{{ $labels.rule }}: {{ $value }} open in account {{ $labels.account }}."
          description: "`detector incidents list` and the detector's page have the cause and the way back."
