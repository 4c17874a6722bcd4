# A release's chart names its image here. From a clone, build the Dockerfile and push it yourself.
image:
  repository: cloudtrail-detector
  tag: ""  # By default the chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The service's config file. `sources` is required; `listen` and `store` are set by the chart.
# It becomes a ConfigMap, so write each secret as "${NAME}" and name it under `secretEnv`.
# Without a `token`, the API and the page stay locked.
config: {}

# Environment variables from Secrets that already exist, as NAME: {name: SECRET, key: KEY}.
secretEnv: {}
# Further `env` and `envFrom` entries of the container.
env: []
envFrom: []

# Rule files of your own, as FILE.yaml: TEXT.
rules: {}

# More than one needs PostgreSQL.
replicas: 1

postgres:
  # The Secret that holds the postgresql:// URL. Without one, the store is SQLite on a volume.
  urlSecret:
    name: ""
    key: url

# SQLite's volume. It needs block storage, not NFS or EFS, and outlives `helm uninstall`.
persistence:
  size: 5Gi
  # Empty means the cluster's default. A new EKS cluster has none, and the install is then refused.
  # A claim that exists keeps its class.
  storageClass: ""
  existingClaim: ""

# The way to the page, for the links in alerts: config.external_url defaults to https://HOST.
# /metrics has no token and lists account ids, so keep the host on your own network.
ingress:
  enabled: false
  host: ""
  className: ""
  annotations: {}
  # The Secret with the certificate, unless the load balancer holds it.
  tlsSecret: ""

serviceAccount:
  create: true
  name: ""
  # For IRSA: the Terraform module's role_arn.
  roleArn: ""
  annotations: {}

# For kube-prometheus-stack, which by default selects on the label `release: ITS-RELEASE-NAME`.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
prometheusRule:
  enabled: false
  labels: {}
  # Added to every alert, for routing.
  alertLabels: {}
  # Alerts on incidents too: true, false, or auto for on unless a receiver is PagerDuty or
  # Alertmanager, which would then hear of each incident twice.
  incidents: auto
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}

# Runs `detector drill` in each of config.drills.accounts; see docs/drill.md.
drill:
  enabled: false
  # Keep config.drills.every, by default 1d, in step with it.
  schedule: "17 9 * * *"
  timeout: 10m
  # For IRSA: the Terraform module's drill_runner_arn.
  roleArn: ""
  # The role kept for drills: the module's name, and -drill.
  role: cloudtrail-detector-drill

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 512Mi}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

fullnameOverride: ""
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# For a Kafka CA file, say.
extraVolumes: []
extraVolumeMounts: []
