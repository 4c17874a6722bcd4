apiVersion: 1
providers:
  - name: cloudtrail-detector
    type: file
    options:
      path: /etc/grafana/dashboards
