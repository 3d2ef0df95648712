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
{{- end }}

{{/* KServe puts this label on the predictor's pods. */}}
{{- define "seqserve.selector" -}}
matchLabels:
  serving.kserve.io/inferenceservice: {{ include "seqserve.name" . | quote }}
{{- end }}

{{- define "seqserve.series" -}}
namespace="{{ .Release.Namespace }}",pod=~"{{ include "seqserve.name" . }}-predictor-.*"
{{- end }}

{{- define "seqserve.modelName" -}}
{{ .Values.settings.model_name | default (include "seqserve.name" .) }}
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
