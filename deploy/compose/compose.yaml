# The demo with Prometheus, Alertmanager and Grafana around it. It needs no AWS account, and is open
# only to this machine: docker compose -f deploy/compose/compose.yaml up --build
name: cloudtrail-detector

services:
  detector:
    build: ../..
    command: [demo, --listen, "0.0.0.0:9743", --alertmanager, "http://alertmanager:9093"]
    environment:
      DETECTOR_TOKEN: ${DETECTOR_TOKEN:-demo-token}
    ports: ["127.0.0.1:9743:9743"]
    depends_on: [alertmanager]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    stop_grace_period: 30s

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      # The same place, seen from the config, as in the repository.
      - ../prometheus/detector.rules.yaml:/etc/prometheus/detector.rules.yaml:ro

  alertmanager:
    image: prom/alertmanager:v0.28.1
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./alertmanager.yaml:/etc/alertmanager/alertmanager.yml:ro

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/cloudtrail-detector.json
    volumes:
      - ../../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../../grafana/dashboards:/etc/grafana/dashboards:ro
