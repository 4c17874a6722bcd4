{{- if (.Values.drill).enabled -}}
{{- /* As in values.yaml, which `helm upgrade --reuse-values` does not read. */ -}}
{{- $defaults := dict "schedule" "17 9 * * *" "timeout" "10m" "role" "cloudtrail-detector-drill" -}}
{{- $drill := merge (dict) .Values.drill $defaults -}}
{{- $config := .Values.config -}}
{{- if not ($config.drills).accounts -}}
{{- fail "drill.enabled needs config.drills.accounts, the ids of the accounts to drill in." -}}
{{- end -}}
{{- $asking := false -}}
{{- range $config.receivers }}{{ if and .drills (ne (toString .type) "log") }}{{ $asking = true }}{{ end }}{{ end -}}
{{- if not $asking -}}
{{- fail "A drill that reaches no one, or only the log, proves nothing. Set `drills: true` on another receiver." -}}
{{- end -}}
{{- /* The read-only token is the only secret that the drill gets. */ -}}
{{- $token := get .Values.secretEnv (trimAll "${}" ($config.token | default "")) -}}
{{- if not $token -}}
{{- fail "The drill needs config.token, as \"${NAME}\" with its Secret under secretEnv." -}}
{{- end -}}
{{- $name := include "detector.name" . -}}
{{- $serviceAccount := printf "%s-drill" (include "detector.serviceAccount" .) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $serviceAccount }}
  labels: {{- include "detector.labels" . | nindent 4 }}
  {{- with $drill.roleArn }}
  annotations:
    eks.amazonaws.com/role-arn: {{ . | quote }}
  {{- end }}
{{- range $account := $config.drills.accounts }}
{{- if not (kindIs "string" $account) }}{{ fail "Quote each id in config.drills.accounts." }}{{ end }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- /* A CronJob's name has at most 52 characters. */}}
  name: {{ $name | trunc 33 | trimSuffix "-" }}-drill-{{ $account }}
  labels: {{- include "detector.labels" $ | nindent 4 }}
spec:
  schedule: {{ $drill.schedule | quote }}
  # Two drills on one role would undo each other.
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        metadata:
          {{- /* Under the service's own name, its Service would select these pods. */}}
          labels:
            app.kubernetes.io/name: {{ $.Chart.Name }}-drill
            app.kubernetes.io/instance: {{ $.Release.Name | quote }}
        spec:
          restartPolicy: Never
          serviceAccountName: {{ $serviceAccount }}
          automountServiceAccountToken: false
          enableServiceLinks: false
          # On SIGTERM it cleans up.
          terminationGracePeriodSeconds: 120
          securityContext: {{- toYaml $.Values.podSecurityContext | nindent 12 }}
          {{- range $key, $value := pick $.Values "imagePullSecrets" "nodeSelector" "tolerations" }}
          {{- if $value }}{{ dict $key $value | toYaml | nindent 10 }}{{ end }}
          {{- end }}
          containers:
            - name: drill
              image: "{{ $.Values.image.repository }}:{{ $.Values.image.tag | default $.Chart.AppVersion }}"
              imagePullPolicy: {{ $.Values.image.pullPolicy }}
              args:
                - drill
                - --url=http://{{ $name }}:9743
                - --timeout={{ $drill.timeout }}
                - --account={{ $account }}
                - --role={{ $drill.role }}
                - --assume={{ $drill.role }}-runner
              env:
                - name: DETECTOR_TOKEN
                  valueFrom:
                    secretKeyRef: {{- toYaml $token | nindent 22 }}
              resources:
                requests: {cpu: 50m, memory: 192Mi}
                limits: {memory: 256Mi}
              securityContext: {{- toYaml $.Values.securityContext | nindent 16 }}
{{- end }}
{{- end }}
