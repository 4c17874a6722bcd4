# Alerts show on Alertmanager's own page, and go no further.
route:
  receiver: nobody
  group_by: [alertname, account]
  group_wait: 5s

receivers:
  - name: nobody
