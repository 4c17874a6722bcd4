global:
  scrape_interval: 5s
  evaluation_interval: 15s

# The demo tells Alertmanager of its incidents itself, so incidents.rules.yaml is left out.
rule_files: [../prometheus/detector.rules.yaml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: cloudtrail-detector
    static_configs:
      - targets: ["detector:9743"]
