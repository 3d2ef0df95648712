{{/* The InferenceService's predictor: what the chart writes, with the `predictor` value over it. */}}
{{- define "seqserve.predictor" -}}
{{- $predictor := include "seqserve.ownPredictor" . | fromYaml -}}
{{- include "seqserve.merge" (list $predictor .Values.predictor) -}}
{{- toYaml $predictor -}}
{{- end }}

{{- define "seqserve.ownPredictor" -}}
{{- $standard := eq .Values.mode "Standard" -}}
{{- $scaling := .Values.autoscaling -}}
{{- $deadline := .Values.settings.request_timeout | default 60 | ceil | int -}}
{{- $canary := .Values.rollout.canaryPercent -}}
minReplicas: {{ .Values.replicas }}
maxReplicas: {{ ternary $scaling.maxReplicas (max .Values.replicas 1) $scaling.enabled }}
{{- if and $scaling.enabled $standard }}
autoScaling:
  metrics:
    - type: External
      external:
        metric:
          backend: prometheus
          serverAddress: {{ quote $scaling.prometheusAddress }}
          query: sum(avg_over_time(seqserve_queue_depth{ {{- include "seqserve.series" . -}} }[1m]))
        {{- with $scaling.authentication }}
        {{- if .name }}
        authenticationRef:
          authenticationRef: {name: {{ quote .name }}}
          authModes: {{ quote .modes }}
        {{- end }}
        {{- end }}
        target:
          type: AverageValue
          {{- /* KServe's webhook wants both. */}}
          value: {{ quote $scaling.target }}
          averageValue: {{ quote $scaling.target }}
{{- else if $scaling.enabled }}
scaleMetric: concurrency
scaleTarget: {{ $scaling.target }}
{{- end }}
{{- /* Past the server's own deadline, so that callers get its 504 and not the gateway's. */}}
timeout: {{ ternary (add $deadline 5) (min (add $deadline 5) .Values.cluster.knativeMaxTimeoutSeconds) $standard }}
{{- if not (kindIs "invalid" $canary) }}
canaryTrafficPercent: {{ $canary }}
{{- end }}
{{- if $standard }}
{{- $held := and (include "seqserve.stateClaim" .) (ne .Values.state.accessMode "ReadWriteMany") }}
{{- $surge := ternary (not (or .Values.gpus $held)) .Values.rollout.surge (kindIs "invalid" .Values.rollout.surge) }}
deploymentStrategy:
  {{- /* With one replica that may be unavailable, a Deployment is available with no pod. */}}
  {{- if and (not $surge) (eq (int .Values.replicas) 1) }}
  type: Recreate
  {{- else }}
  type: RollingUpdate
  rollingUpdate:
    maxSurge: {{ ternary 1 0 $surge }}
    maxUnavailable: {{ ternary 0 1 $surge }}
  {{- end }}
terminationGracePeriodSeconds: {{ add .Values.rollout.preStopSeconds $deadline 15 }}
{{- end }}
{{- with include "seqserve.podSecurityContext" . | trim }}
securityContext:
  {{- . | nindent 2 }}
{{- end }}
automountServiceAccountToken: false
enableServiceLinks: false
{{- with .Values.podLabels }}
labels:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $key := list "serviceAccountName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
{{- with get $.Values $key }}
{{- dict $key . | toYaml | nindent 0 }}
{{- end }}
{{- end }}
{{- if .Values.runtime.enabled }}
model:
  modelFormat: {name: seqserve}
  runtime: {{ include "seqserve.name" . | quote }}
  storageUri: {{ include "seqserve.storageUri" . | required "runtime.enabled needs model.storageUri or model.pvc." | quote }}
  {{- include "seqserve.settings" . | nindent 2 }}
{{- else }}
containers:
  {{- $container := printf "%s\n%s" (include "seqserve.container" .) (include "seqserve.settings" .) | fromYaml }}
  {{- include "seqserve.merge" (list $container .Values.container) }}
  {{- list $container | toYaml | nindent 2 }}
{{- include "seqserve.volumes" . | nindent 0 }}
{{- end }}
{{- end }}

{{/*
The containers that KServe adds take their user and group from here. They must be the server's, or
it could not read a download whose mode is 0600, nor reach into an oci:// model's sidecar. Knative
takes these fields only with a feature flag, so there it has just the fsGroup that a volume needs.
*/}}
{{- define "seqserve.podSecurityContext" -}}
{{- $security := include "seqserve.securityContext" . | fromYaml -}}
{{- $standard := eq .Values.mode "Standard" -}}
{{- $writes := or .Values.cache.claimName (include "seqserve.stateClaim" .) -}}
{{- $reads := and $standard (hasPrefix "pvc://" (include "seqserve.storageUri" .)) -}}
{{- if $standard }}
{{- with pick $security "runAsNonRoot" "runAsUser" "runAsGroup" "seccompProfile" }}
{{ toYaml . }}
{{- end }}
{{- end }}
{{- /* With no group, as on OpenShift, the cluster chooses the fsGroup too. */}}
{{- if and (or $writes $reads) .Values.securityContext.runAsGroup }}
fsGroup: {{ $security.runAsGroup | default .Values.securityContext.runAsGroup | int64 }}
{{- if $standard }}
{{- /* A checkpoint that was saved since the last mount may be readable only by its owner. */}}
fsGroupChangePolicy: {{ ternary "Always" "OnRootMismatch" $reads }}
{{- end }}
{{- end }}
{{- end }}
