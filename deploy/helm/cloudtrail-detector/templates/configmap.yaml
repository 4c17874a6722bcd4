{{- include "detector.validate" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "detector.name" . }}
  labels: {{- include "detector.labels" . | nindent 4 }}
data:
  config.yaml: | {{- include "detector.config" . | nindent 4 }}
{{- with .Values.rules }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "detector.name" $ }}-rules
  labels: {{- include "detector.labels" $ | nindent 4 }}
data: {{- toYaml . | nindent 2 }}
{{- end }}
