image:
  repository: 111122223333.dkr.ecr.us-east-1.amazonaws.com/cloudtrail-detector

serviceAccount:
  roleArn: arn:aws:iam::111122223333:role/cloudtrail-detector

config:
  token: ${DETECTOR_TOKEN}
  sources:
    - name: events
      type: sqs
      queue_url: https://sqs.us-east-1.amazonaws.com/111122223333/cloudtrail-detector
  receivers:
    - type: pagerduty
      routing_key: ${PAGERDUTY_KEY}

secretEnv:
  DETECTOR_TOKEN: {name: cloudtrail-detector, key: token}
  PAGERDUTY_KEY: {name: cloudtrail-detector, key: pagerduty}

serviceMonitor:
  enabled: true
  labels: {release: kube-prometheus-stack}
prometheusRule:
  enabled: true
  labels: {release: kube-prometheus-stack}
dashboard:
  enabled: true
