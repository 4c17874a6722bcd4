{{- if not (or .Values.postgres.urlSecret.name .Values.persistence.existingClaim) -}}
{{- include "detector.requireStorageClass" . -}}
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
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.persistence.size }}
{{- end }}
