{{- if .Values.runtime.enabled -}}
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: {{ include "seqserve.name" . | quote }}
  labels:
    {{- include "seqserve.labels" . | nindent 4 }}
spec:
  supportedModelFormats:
    - {name: seqserve, autoSelect: true}
  protocolVersions: [v1, v2, grpc-v2]
  containers:
    {{- $container := include "seqserve.container" . | fromYaml }}
    {{- $_ := set $container "env" (list (dict "name" "SEQSERVE_MODEL_NAME" "value" "{{.Name}}")) }}
    {{- include "seqserve.merge" (list $container .Values.container) }}
    {{- list $container | toYaml | nindent 4 }}
  {{- include "seqserve.volumes" . | nindent 2 }}
{{- end }}
