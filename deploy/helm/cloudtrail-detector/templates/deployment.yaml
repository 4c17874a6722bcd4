{{- $name := include "detector.name" . -}}
{{- $sqlite := empty .Values.postgres.urlSecret.name -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "detector.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if $sqlite }}
    {{- /* SQLite serves one process, so the old pod must go before the new one can start. */}}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    {{- /* The defaults. Helm removes only what it has set, and Recreate refuses these. */}}
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 25%}
    {{- end }}
  selector:
    matchLabels: {{- include "detector.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "detector.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        checksum/config: {{ toJson (list (include "detector.config" .) .Values.rules) | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ include "detector.serviceAccount" . }}
      # It never calls Kubernetes. IRSA mounts a token of its own.
      automountServiceAccountToken: false
      enableServiceLinks: false
      # On SIGTERM it finishes what it is sending, for up to about 20 seconds.
      terminationGracePeriodSeconds: 45
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}{{ dict $key $value | toYaml | nindent 6 }}{{ end }}
      {{- end }}
      {{- if not $sqlite }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "detector.selector" . | nindent 14 }}
      {{- end }}
      containers:
        - name: detector
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run]
          env:
            - name: DETECTOR_CONFIG
              value: /etc/detector/config.yaml
            {{- if not $sqlite }}
            - name: DETECTOR_STORE
              valueFrom:
                secretKeyRef: {{- toYaml .Values.postgres.urlSecret | nindent 18 }}
            {{- end }}
            {{- range $variable, $secret := .Values.secretEnv }}
            - name: {{ $variable }}
              valueFrom:
                secretKeyRef: {{- toYaml $secret | nindent 18 }}
            {{- end }}
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- with .Values.envFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: http, containerPort: 9743}
          # It listens only once the store is migrated.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/detector, readOnly: true}
            - {name: data, mountPath: /var/lib/detector}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.rules }}
            - {name: rules, mountPath: /etc/detector-rules, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        - name: data
          {{- if $sqlite }}
          persistentVolumeClaim: {claimName: {{ .Values.persistence.existingClaim | default $name }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: tmp
          emptyDir: {}
        {{- if .Values.rules }}
        - name: rules
          configMap: {name: {{ $name }}-rules}
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
