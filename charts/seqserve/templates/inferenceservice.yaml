{{- $standard := eq .Values.mode "Standard" }}
{{- $scaling := .Values.autoscaling }}
{{- $deadline := .Values.settings.request_timeout | default 60 | ceil | int }}
{{- if and $scaling.enabled (gt (int .Values.replicas) (int $scaling.maxReplicas)) }}
{{- fail "replicas is over autoscaling.maxReplicas." }}
{{- end }}
{{- if and $standard (not .Values.replicas) }}
{{- fail "Only Knative mode can wake a service from 0 replicas." }}
{{- end -}}
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: {{ include "seqserve.name" . | quote }}
  labels:
    {{- include "seqserve.labels" . | nindent 4 }}
  annotations:
    serving.kserve.io/deploymentMode: {{ .Values.mode }}
    {{- if and $standard $scaling.enabled }}
    serving.kserve.io/autoscalerClass: keda
    {{- end }}
spec:
  predictor:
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
            target:
              type: AverageValue
              value: {{ quote $scaling.target }}
    {{- else if $scaling.enabled }}
    scaleMetric: concurrency
    scaleTarget: {{ $scaling.target }}
    {{- end }}
    {{- /* Past the server's own deadline, so that callers get its 504 and not the gateway's. */}}
    timeout: {{ add $deadline 5 }}
    {{- if $standard }}
    {{- $surge := ternary (not .Values.gpus) .Values.rollout.surge (kindIs "invalid" .Values.rollout.surge) }}
    deploymentStrategy:
      type: RollingUpdate
      rollingUpdate:
        maxSurge: {{ ternary 1 0 $surge }}
        maxUnavailable: {{ ternary 0 1 $surge }}
    terminationGracePeriodSeconds: {{ add .Values.rollout.preStopSeconds $deadline 15 }}
    {{- /* For the container that KServe adds to download storageUri. */}}
    securityContext:
      runAsNonRoot: true
      seccompProfile: {type: RuntimeDefault}
    {{- end }}
    automountServiceAccountToken: false
    enableServiceLinks: false
    {{- with .Values.podAnnotations }}
    annotations:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    {{- range $key := list "serviceAccountName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
    {{- with get $.Values $key }}
    {{- dict $key . | toYaml | nindent 4 }}
    {{- end }}
    {{- end }}
    {{- if .Values.runtime.enabled }}
    model:
      modelFormat: {name: seqserve}
      runtime: {{ include "seqserve.name" . | quote }}
      storageUri: {{ include "seqserve.storageUri" . | required "runtime.enabled needs model.storageUri or model.pvc." | quote }}
      {{- include "seqserve.settings" . | nindent 6 }}
    {{- else }}
    containers:
      - {{ include "seqserve.container" . | indent 8 | trim }}
        {{- include "seqserve.settings" . | nindent 8 }}
    {{- include "seqserve.volumes" . | nindent 4 }}
    {{- end }}
