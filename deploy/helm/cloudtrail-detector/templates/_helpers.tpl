{{- define "detector.name" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 53 | trimSuffix "-" -}}
{{- end -}}

{{- define "detector.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "detector.labels" -}}
{{ include "detector.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "detector.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (ternary (include "detector.name" .) "default" .Values.serviceAccount.create) -}}
{{- end -}}

{{- define "detector.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- $_ := set $config "listen" "0.0.0.0:9743" -}}
{{- $_ = set $config "store" (ternary "sqlite:////var/lib/detector/detector.db" "${DETECTOR_STORE}" (empty .Values.postgres.urlSecret.name)) -}}
{{- if .Values.rules -}}
{{- $folders := $config.rules | default list -}}
{{- $_ = set $config "rules" (append (ternary (list $folders) $folders (kindIs "string" $folders)) "/etc/detector-rules") -}}
{{- end -}}
{{- if and (.Values.ingress).enabled (not $config.external_url) -}}
{{- $_ = set $config "external_url" (printf "https://%s" .Values.ingress.host) -}}
{{- end -}}
{{- /* The operator's AlertmanagerConfig routes match only alerts with their namespace's label. */ -}}
{{- range $config.receivers -}}
{{- if eq (toString .type) "alertmanager" -}}
{{- $_ = set . "extra_labels" (merge (.extra_labels | default dict) (dict "namespace" $.Release.Namespace)) -}}
{{- end -}}
{{- end -}}
{{- toYaml $config -}}
{{- end -}}

{{/* Refuses values that would install, and then watch nothing, crash, or leak a secret. */}}
{{- define "detector.validate" -}}
{{- $config := .Values.config -}}
{{- if not $config.sources -}}
{{- fail "config.sources is empty, so nothing would be watched. Start from deploy/helm/example-values.yaml." -}}
{{- end -}}
{{- if or $config.listen $config.store -}}
{{- fail "The chart sets config.listen and config.store. For PostgreSQL, set postgres.urlSecret.name." -}}
{{- end -}}
{{- if and (gt (int .Values.replicas) 1) (not .Values.postgres.urlSecret.name) -}}
{{- fail "SQLite serves one process. For more than one replica, use PostgreSQL: set postgres.urlSecret.name." -}}
{{- end -}}
{{- if and (.Values.ingress).enabled (not .Values.ingress.host) -}}
{{- fail "ingress.host is empty, and the links in alerts need it." -}}
{{- end -}}
{{- if and (.Values.ingress).enabled (not (or $config.token $config.write_token)) -}}
{{- fail "The Ingress would lead to a locked page. Set config.token." -}}
{{- end -}}
{{- include "detector.refuseSecrets" $config -}}
{{- if not .Values.envFrom -}}
{{- $known := keys .Values.secretEnv -}}
{{- range .Values.env -}}{{- $known = append $known .name -}}{{- end -}}
{{- range regexFindAll "\\$+\\{\\w+\\}" (toJson $config) -1 -}}
{{- if not (or (hasPrefix "$$" .) (has (trimAll "${}" .) $known)) -}}
{{- fail (printf "config uses %s, which neither secretEnv nor env sets." .) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/*
Refuses a first install on EKS whose claim could never be bound. Only then, since to list the classes
takes a permission on the whole cluster. Under `helm template` the answer is empty, without `items`.
*/}}
{{- define "detector.requireStorageClass" -}}
{{- if and .Release.IsInstall (contains "-eks-" .Capabilities.KubeVersion.Version) (not .Values.persistence.storageClass) -}}
{{- $classes := lookup "storage.k8s.io/v1" "StorageClass" "" "" -}}
{{- $names := list -}}
{{- $hasDefault := false -}}
{{- range $classes.items -}}
{{- $names = append $names .metadata.name -}}
{{- range $key, $value := .metadata.annotations -}}
{{- if and (hasSuffix "kubernetes.io/is-default-class" $key) (eq $value "true") }}{{ $hasDefault = true }}{{ end -}}
{{- end -}}
{{- end -}}
{{- if and (hasKey $classes "items") (not $hasDefault) -}}
{{- fail (printf "This cluster has no default StorageClass, so the pod would stay Pending. Install the EBS CSI driver and set persistence.storageClass (there is: %s), or set persistence.existingClaim or postgres.urlSecret.name." (join ", " $names | default "none")) -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- define "detector.refuseSecrets" -}}
{{- if kindIs "slice" . -}}
{{- range . -}}{{- include "detector.refuseSecrets" . -}}{{- end -}}
{{- else if kindIs "map" . -}}
{{- range $key, $value := . -}}
{{- if and $value (has $key (list "token" "write_token" "routing_key" "webhook_url" "secret" "password" "key_password")) (not (contains "${" (toString $value))) -}}
{{- fail (printf "config has a literal `%s`, which would be kept in a ConfigMap. Write \"${NAME}\", and name its Secret under secretEnv." $key) -}}
{{- else if not (has $key (list "accounts" "labels" "extra_labels" "overrides")) -}}
{{- include "detector.refuseSecrets" $value -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}
