{{- $standard := eq .Values.mode "Standard" }}
{{- $scaling := .Values.autoscaling }}
{{- $deadline := .Values.settings.request_timeout | default 60 | ceil | int }}
{{- if and $scaling.enabled (gt (int .Values.replicas) (int $scaling.maxReplicas)) }}
{{- fail "replicas is over autoscaling.maxReplicas." }}
{{- end }}
{{- $canary := .Values.rollout.canaryPercent }}
{{- if and $standard (not (kindIs "invalid" $canary)) }}
{{- fail "rollout.canaryPercent needs Knative mode." }}
{{- end }}
{{- if .Values.cluster.checkKServe }}
{{- include "seqserve.checkKServe" . }}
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
    {{- if $standard }}
    serving.kserve.io/autoscalerClass: {{ ternary "keda" "none" $scaling.enabled }}
    {{- else }}
    serving.knative.dev/progress-deadline: {{ .Values.startupSeconds | int }}s
    {{- end }}
    {{- if and .Values.model.tokenSecret.name (hasPrefix "hf://" .Values.model.storageUri) }}
    {{- if ne .Values.model.tokenSecret.key "HF_TOKEN" }}
    {{- fail "KServe's storage initializer reads only the key HF_TOKEN of model.tokenSecret." }}
    {{- end }}
    serving.kserve.io/storageSecretName: {{ quote .Values.model.tokenSecret.name }}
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
    {{- /* For the container that KServe adds to download storageUri. */}}
    securityContext:
      runAsNonRoot: true
      {{- if include "seqserve.isModelcar" . }}
      runAsUser: {{ .Values.cluster.modelcarUid }}
      {{- end }}
      {{- if or .Values.cache.claimName (include "seqserve.stateClaim" .) }}
      fsGroup: {{ .Values.securityContext.runAsGroup | default 10001 }}
      fsGroupChangePolicy: OnRootMismatch
      {{- end }}
      seccompProfile: {type: RuntimeDefault}
    {{- end }}
    automountServiceAccountToken: false
    enableServiceLinks: false
    {{- with .Values.podLabels }}
    labels:
      {{- toYaml . | nindent 6 }}
    {{- end }}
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
