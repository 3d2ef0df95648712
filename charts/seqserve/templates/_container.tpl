{{/* What is the same for every model: in the InferenceService, or in the ServingRuntime. */}}
{{- define "seqserve.container" -}}
{{- $http := include "seqserve.httpPort" . -}}
{{- $standard := eq .Values.mode "Standard" -}}
{{- $tls := not (empty .Values.tls.secretName) -}}
{{- $scheme := ternary ", scheme: HTTPS" "" $tls -}}
name: kserve-container
image: {{ .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
{{- /* A predictor_class or an annotator is imported from the working directory. */}}
{{- if regexMatch `\.py( |$)` (keys (.Values.files | default dict) | join " ") }}
workingDir: /etc/seqserve
{{- end }}
{{- /* The service's port 80 goes to the first. Knative takes only one, named for its protocol. */}}
ports:
  {{- if eq .Values.protocol "grpc" }}
  {{- if eq (toString .Values.settings.enable_grpc) "false" }}
  {{- fail "protocol grpc cannot go with settings.enable_grpc=false." }}
  {{- end }}
  {{- /* KServe tells gateways that a port with h2c or grpc in its name has no TLS. */}}
  - name: {{ ternary "tls-h2" "h2c" $tls }}
    containerPort: {{ .Values.settings.grpc_port | default 8081 }}
    protocol: TCP
  {{- end }}
  {{- if or $standard (eq .Values.protocol "rest") }}
  - name: {{ ternary (ternary "https" "http" $tls) "http1" $standard }}
    containerPort: {{ $http }}
    protocol: TCP
  {{- end }}
startupProbe:
  httpGet: {path: /v2/health/ready, port: {{ $http }}{{ $scheme }}}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: {{ div .Values.startupSeconds 2 }}
readinessProbe:
  httpGet: {path: /v2/health/ready, port: {{ $http }}{{ $scheme }}}
  periodSeconds: 5
  timeoutSeconds: 3
  failureThreshold: 2
livenessProbe:
  {{- if and (not $standard) (eq .Values.protocol "grpc") }}
  {{- /* Knative sends this probe to the serving port, whatever it names. */}}
  tcpSocket: {port: {{ .Values.settings.grpc_port | default 8081 }}}
  {{- else }}
  httpGet: {path: /v2/health/live, port: {{ $http }}{{ $scheme }}}
  {{- end }}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 3
{{- if $standard }}
lifecycle:
  preStop:
    exec:
      command: [sleep, {{ .Values.rollout.preStopSeconds | quote }}]
{{- end }}
{{- $resources := deepCopy .Values.resources }}
{{- /* KServe would put in a limit of 1, under the request. This one is over any node's size. */}}
{{- if not (dig "limits" "cpu" "" $resources) }}
{{- $resources = mergeOverwrite $resources (dict "limits" (dict "cpu" "1024")) }}
{{- end }}
{{- if .Values.gpus }}
{{- $gpus := dict "nvidia.com/gpu" (toString .Values.gpus) }}
{{- $resources = merge $resources (dict "requests" $gpus "limits" $gpus) }}
{{- end }}
resources:
  {{- /* KServe's schema takes a quantity as a string or an integer, so 0.5 needs quotes. */}}
  {{- range $kind, $amounts := $resources }}
  {{ $kind }}:
    {{- range $name, $amount := $amounts }}
    {{- if not (kindIs "invalid" $amount) }}
    {{ $name }}: {{ toJson $amount | trimAll "\"" | quote }}
    {{- end }}
    {{- end }}
  {{- end }}
securityContext:
  {{- include "seqserve.securityContext" . | nindent 2 }}
volumeMounts:
  - {name: cache, mountPath: /cache}
  {{- if .Values.cache.claimName }}
  - {name: downloads, mountPath: /downloads}
  {{- end }}
  {{- if include "seqserve.stateClaim" . }}
  - {name: state, mountPath: /state}
  {{- end }}
  {{- if gt (int .Values.gpusPerWorker) 1 }}
  - {name: shm, mountPath: /dev/shm}
  {{- end }}
  {{- if .Values.files }}
  - {name: files, mountPath: /etc/seqserve, readOnly: true}
  {{- end }}
  {{- if $tls }}
  - {name: tls, mountPath: /etc/tls, readOnly: true}
  {{- end }}
  {{- with .Values.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "seqserve.securityContext" -}}
{{- $security := dict }}
{{- include "seqserve.merge" (list $security .Values.securityContext) }}
{{- if include "seqserve.isModelcar" . }}
{{- $_ := set $security "runAsUser" .Values.cluster.modelcarUid }}
{{- /* In Knative mode the pod names no group, so the sidecar's is 0, and the server's must match. */}}
{{- if ne .Values.mode "Standard" }}{{ $_ := set $security "runAsGroup" 0 }}{{ end }}
{{- end }}
{{- /* A user or a group that is given for the whole pod is the server's too. */}}
{{- include "seqserve.merge" (list $security (pick (.Values.predictor.securityContext | default dict) "runAsUser" "runAsGroup")) }}
{{- toYaml $security }}
{{- end }}

{{- define "seqserve.volumes" -}}
volumes:
  - {name: cache, emptyDir: {}}
  {{- with .Values.cache.claimName }}
  - {name: downloads, persistentVolumeClaim: {claimName: {{ quote . }}}}
  {{- end }}
  {{- with include "seqserve.stateClaim" . }}
  - {name: state, persistentVolumeClaim: {claimName: {{ quote . }}}}
  {{- end }}
  {{- if gt (int .Values.gpusPerWorker) 1 }}
  {{- /* NCCL needs more than a container's usual 64 MB. */}}
  - {name: shm, emptyDir: {medium: Memory}}
  {{- end }}
  {{- if .Values.files }}
  - {name: files, configMap: {name: {{ include "seqserve.filesName" . }}}}
  {{- end }}
  {{- with .Values.tls.secretName }}
  - {name: tls, secret: {secretName: {{ quote . }}}}
  {{- end }}
  {{- with .Values.extraVolumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* What belongs to this model. Kubernetes reads $$ as $, and would expand $(NAME). */}}
{{- define "seqserve.settings" -}}
{{- $storageUri := include "seqserve.storageUri" . -}}
{{- $settings := dict "model_name" (include "seqserve.modelName" .) -}}
{{- $models := .Values.models | default .Values.settings.models }}
{{- if and $models .Values.model.id }}
{{- fail "models takes the place of model.id. Set only one of them." }}
{{- else if $models }}
{{- $_ := set $settings "models" $models }}
{{- else if or $storageUri .Values.model.id }}
{{- $_ := set $settings "model" (ternary "/mnt/models" .Values.model.id (ne $storageUri "")) }}
{{- end }}
{{- $_ := set $settings "state_dir" (ternary "/state" "none" (ne (include "seqserve.stateClaim" .) "")) }}
{{- if .Values.tls.secretName }}
{{- $settings = merge $settings (dict "tls_certificate" "/etc/tls/tls.crt" "tls_key" "/etc/tls/tls.key") }}
{{- end }}
{{- if .Values.gpus }}
{{- $_ := set $settings "devices" (include "seqserve.devices" .) }}
{{- end }}
{{- range $name, $value := .Values.settings }}
{{- if not (kindIs "invalid" $value) }}
{{- $_ := set $settings $name $value }}
{{- end }}
{{- end }}
{{- include "seqserve.checkSettings" $settings }}
{{- include "seqserve.checkState" (list . $settings.state_dir) }}
{{- with .Values.args -}}
args:
  {{- range . }}
  - {{ include "seqserve.literal" (list $ .) | quote }}
  {{- end }}
{{ end -}}
env:
  {{- range $name, $value := $settings }}
  {{- if and (eq $name "devices") (kindIs "slice" $value) }}
  {{- $value = join "," $value }}
  {{- else if not (kindIs "string" $value) }}
  {{- $value = toJson $value }}
  {{- end }}
  - name: SEQSERVE_{{ upper $name }}
    value: {{ include "seqserve.literal" (list $ (replace "$" "$$" $value)) | quote }}
  {{- end }}
  {{- if and $storageUri (not .Values.runtime.enabled) }}
  - name: STORAGE_URI
    value: {{ quote $storageUri }}
  {{- end }}
  {{- if .Values.cache.claimName }}
  - {name: HF_HOME, value: /downloads/huggingface}
  - {name: XDG_CACHE_HOME, value: /downloads}
  - {name: TRITON_CACHE_DIR, value: /downloads/triton}
  {{- end }}
  {{- if eq .Values.protocol "grpc" }}
  - name: PROTOCOL
    value: v2
  {{- end }}
  {{- include "seqserve.apiKey" . | nindent 2 }}
  {{- with .Values.model.tokenSecret }}
  {{- if .name }}
  - name: HF_TOKEN
    valueFrom:
      secretKeyRef: {name: {{ quote .name }}, key: {{ quote .key }}}
  {{- end }}
  {{- end }}
  {{- with .Values.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
