{{- if not (or .Values.postgres.urlSecret.name .Values.persistence.existingClaim) -}}
{{- $class := .Values.persistence.storageClass -}}
{{- with lookup "v1" "PersistentVolumeClaim" .Release.Namespace (include "detector.name" .) -}}
{{- /*
A claim's class cannot change. One that the cluster chose stays unnamed here, or a rollback would
try to take it away.
*/ -}}
{{- $wasNamed := contains "f:storageClassName" (toJson .metadata.managedFields) -}}
{{- $class = ternary .spec.storageClassName "" $wasNamed -}}
{{- else -}}
{{- include "detector.requireStorageClass" . -}}
{{- end -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "detector.name" . }}
  labels: {{- include "detector.labels" . | nindent 4 }}
  annotations:
    # It holds open incidents, and the last good copy of each policy.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $class }}
  storageClassName: {{ . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.persistence.size }}
{{- end }}
