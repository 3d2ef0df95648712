{{- $standard := eq .Values.mode "Standard" }}
{{- $annotations := dict "serving.kserve.io/deploymentMode" .Values.mode }}
{{- if $standard }}
{{- $_ := set $annotations "serving.kserve.io/autoscalerClass" (ternary "keda" "none" .Values.autoscaling.enabled) }}
{{- else }}
{{- $_ := set $annotations "serving.knative.dev/progress-deadline" (printf "%ds" (int .Values.startupSeconds)) }}
{{- end }}
{{- if and .Values.model.tokenSecret.name (hasPrefix "hf://" .Values.model.storageUri) }}
{{- /* KServe reads the first if it was installed from its manifests, and the second if by Helm. */}}
{{- range list "storageSecretName" "secretName" }}
{{- $_ := set $annotations (print "serving.kserve.io/" .) $.Values.model.tokenSecret.name }}
{{- end }}
{{- end }}
{{- include "seqserve.merge" (list $annotations .Values.annotations) }}
{{- include "seqserve.checkValues" . -}}
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: {{ include "seqserve.name" . | quote }}
  labels:
    {{- merge (dict) .Values.labels (include "seqserve.labels" . | fromYaml) | toYaml | nindent 4 }}
  annotations:
    {{- toYaml $annotations | nindent 4 }}
spec:
  predictor:
    {{- include "seqserve.predictor" . | nindent 4 }}
  {{- range $component := list "transformer" "explainer" }}
  {{- with get $.Values $component }}
  {{- dict $component . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
