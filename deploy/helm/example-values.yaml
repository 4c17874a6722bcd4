image:
  repository: 111122223333.dkr.ecr.us-east-1.amazonaws.com/cloudtrail-detector

serviceAccount:
  roleArn: arn:aws:iam::111122223333:role/cloudtrail-detector

config:
  token: ${DETECTOR_TOKEN}
  write_token: ${DETECTOR_WRITE_TOKEN}
  sources:
    - name: events
      type: sqs
      queue_url: https://sqs.us-east-1.amazonaws.com/111122223333/cloudtrail-detector
  receivers:
    - type: pagerduty
      routing_key: ${PAGERDUTY_KEY}

secretEnv:
  DETECTOR_TOKEN: {name: cloudtrail-detector, key: token}
  DETECTOR_WRITE_TOKEN: {name: cloudtrail-detector, key: write-token}
  PAGERDUTY_KEY: {name: cloudtrail-detector, key: pagerduty}

# EKS makes this class, but not as the default. It needs the EBS CSI driver's add-on.
# It applies to a first install: a claim that exists keeps its class.
persistence:
  storageClass: gp2

ingress:
  enabled: true
  host: detector.internal.example.com
  className: alb
  annotations:
    alb.ingress.kubernetes.io/scheme: internal
    alb.ingress.kubernetes.io/target-type: ip
    alb.ingress.kubernetes.io/listen-ports: '[{"HTTPS": 443}]'
    alb.ingress.kubernetes.io/healthcheck-path: /readyz

serviceMonitor:
  enabled: true
  labels: {release: kube-prometheus-stack}
prometheusRule:
  enabled: true
  labels: {release: kube-prometheus-stack}
dashboard:
  enabled: true
