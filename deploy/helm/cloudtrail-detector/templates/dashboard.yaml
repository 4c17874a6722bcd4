{{- if .Values.dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "detector.name" . }}-dashboard
  labels: {{- merge (include "detector.labels" . | fromYaml) .Values.dashboard.labels | toYaml | nindent 4 }}
  annotations: {{- toYaml .Values.dashboard.annotations | nindent 4 }}
data: {{- (.Files.Glob "files/*.json").AsConfig | nindent 2 }}
{{- end }}
