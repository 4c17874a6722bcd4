apiVersion: v1
kind: Service
metadata:
  name: {{ include "detector.name" . }}
  labels: {{- include "detector.labels" . | nindent 4 }}
spec:
  selector: {{- include "detector.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 9743, targetPort: http}
