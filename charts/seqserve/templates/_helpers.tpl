{{- define "seqserve.name" -}}
{{- $name := .Values.name | default .Release.Name -}}
{{- if not (regexMatch "^[a-z]([a-z0-9-]{0,43}[a-z0-9])?$" $name) -}}
{{- fail "KServe needs a name that starts with a letter and has up to 45 lower-case letters, digits and hyphens. Set name." -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "seqserve.labels" -}}
app.kubernetes.io/name: seqserve
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- with omit .Values.commonLabels "app.kubernetes.io/name" "app.kubernetes.io/instance" }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* KServe puts these labels on the predictor's pods. */}}
{{- define "seqserve.selector" -}}
matchLabels:
  serving.kserve.io/inferenceservice: {{ include "seqserve.name" . | quote }}
  component: predictor
{{- end }}

{{- define "seqserve.series" -}}
namespace="{{ .Release.Namespace }}",pod=~"{{ include "seqserve.name" . }}-predictor-.*"
{{- end }}

{{/* Of several models, the one that comes first. Helm sorts a table by name. */}}
{{- define "seqserve.modelName" -}}
{{- $first := include "seqserve.name" . -}}
{{- if kindIs "map" .Values.models }}{{ $first = keys .Values.models | sortAlpha | first | default $first }}{{ end -}}
{{ .Values.settings.model_name | default $first }}
{{- end }}

{{- define "seqserve.httpPort" -}}
{{ .Values.settings.http_port | default 8080 }}
{{- end }}

{{- define "seqserve.host" -}}
{{ include "seqserve.name" . }}-predictor.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "seqserve.storageUri" -}}
{{- with .Values.model -}}
{{- if gt (len (compact (list .id .storageUri .pvc.claimName))) 1 -}}
{{- fail "Set only one of model.id, model.storageUri and model.pvc.claimName." -}}
{{- end -}}
{{- if .pvc.claimName }}pvc://{{ .pvc.claimName }}/{{ trimPrefix "/" .pvc.path }}{{ else }}{{ .storageUri }}{{ end -}}
{{- end -}}
{{- end }}

{{- define "seqserve.isModelcar" -}}
{{- if hasPrefix "oci://" .Values.model.storageUri }}yes{{ end -}}
{{- end }}

{{/* By name, so that a pod which asked for GPUs cannot fall back to the CPU. */}}
{{- define "seqserve.devices" -}}
{{- if mod .Values.gpus .Values.gpusPerWorker -}}
{{- fail "gpus should be a multiple of gpusPerWorker." -}}
{{- end -}}
{{- range $gpu := until (int .Values.gpus) -}}
{{- if $gpu }}{{ ternary "," "+" (eq (mod $gpu $.Values.gpusPerWorker) 0) }}{{ end }}cuda:{{ $gpu }}
{{- end -}}
{{- end }}

{{/* Takes the root and a text. KServe runs a ServingRuntime's merged container as a template. */}}
{{- define "seqserve.literal" -}}
{{- ternary (replace "{{" "{{`{{`}}" (last .)) (last .) (first .).Values.runtime.enabled -}}
{{- end }}

{{- define "seqserve.apiKey" -}}
{{- with .Values.apiKeySecret }}
{{- if .name -}}
- name: SEQSERVE_API_KEY
  valueFrom:
    secretKeyRef: {name: {{ quote .name }}, key: {{ quote .key }}}
{{- end }}
{{- end }}
{{- end }}

{{/* It changes with the files, and so makes the pods roll. */}}
{{- define "seqserve.filesName" -}}
{{ include "seqserve.name" . }}-files-{{ toJson .Values.files | sha256sum | trunc 8 }}
{{- end }}

{{- define "seqserve.stateClaim" -}}
{{- with .Values.state -}}
{{- if and .claimName .size }}{{ fail "Set only one of state.claimName and state.size." }}{{ end -}}
{{- if .size }}{{ include "seqserve.name" $ }}-state{{ else }}{{ .claimName }}{{ end -}}
{{- end -}}
{{- end }}
