{{- if .Values.serviceAccount.create -}}
{{- $annotations := deepCopy .Values.serviceAccount.annotations -}}
{{- with .Values.serviceAccount.roleArn }}{{ $_ := set $annotations "eks.amazonaws.com/role-arn" . }}{{ end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "detector.serviceAccount" . }}
  labels: {{- include "detector.labels" . | nindent 4 }}
  annotations: {{- toYaml $annotations | nindent 4 }}
{{- end }}
