{{- if .Values.prometheusRule.enabled -}}
{{- $incidents := .Values.prometheusRule.incidents -}}
{{- if eq (toString $incidents) "auto" -}}
{{- $incidents = true -}}
{{- range .Values.config.receivers -}}
{{- if and (has .type (list "pagerduty" "alertmanager")) (ne (toString .drills) "only") }}{{ $incidents = false }}{{ end -}}
{{- end -}}
{{- end -}}

{{- /* A ServiceMonitor's job is named after the Service. */ -}}
{{- $selector := printf "job=%q, namespace=%q" (include "detector.name" .) .Release.Namespace -}}
{{- $groups := list -}}
{{- range ternary (list "detector" "incidents") (list "detector") $incidents -}}
{{- $text := $.Files.Get (printf "files/%s.rules.yaml" .) | replace "job=\"cloudtrail-detector\"" $selector -}}
{{- $groups = concat $groups (fromYaml $text).groups -}}
{{- end -}}
{{- range $groups -}}
{{- range .rules -}}
{{- $_ := set . "labels" (merge (dict) $.Values.prometheusRule.alertLabels (.labels | default dict) (dict "namespace" $.Release.Namespace)) -}}
{{- end -}}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "detector.name" . }}
  labels: {{- merge (include "detector.labels" . | fromYaml) .Values.prometheusRule.labels | toYaml | nindent 4 }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
