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

{{/* Takes the root and state_dir. A glossary that one replica took must be there for the others. */}}
{{- define "seqserve.checkState" -}}
{{- $values := (first .).Values -}}
{{- $folder := printf "%s/" (clean (last .)) -}}
{{- $most := ternary $values.autoscaling.maxReplicas $values.replicas $values.autoscaling.enabled -}}
{{- $shared := and (hasPrefix "/state/" $folder) (include "seqserve.stateClaim" (first .)) (eq $values.state.accessMode "ReadWriteMany") -}}
{{- range $mount := $values.extraVolumeMounts -}}
{{- range $values.extraVolumes -}}
{{- if and (eq .name $mount.name) (hasPrefix (printf "%s/" (clean $mount.mountPath)) $folder) -}}
{{- $shared = not (or (hasKey . "emptyDir") (hasKey . "ephemeral") (hasKey . "hostPath")) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- if and (gt (int $most) 1) (ne $folder "none/") (not $shared) -}}
{{- fail "Several replicas must share state_dir. Give state a volume whose accessMode is ReadWriteMany." -}}
{{- end -}}
{{- end }}

{{/* Defaults that the server would refuse together. */}}
{{- define "seqserve.checkSettings" -}}
{{- $constraints := keys (pick . "choices" "regex" "json_schema" "grammar") | sortAlpha -}}
{{- $others := rest $constraints | default list -}}
{{- if has .split (list "sentences" "chunks") }}{{ $others = append $others "split" }}{{ end -}}
{{- if .stop }}{{ $others = append $others "stop" }}{{ end -}}
{{- if and $constraints $others -}}
{{- fail (printf "settings.%s cannot go with settings.%s." (first $constraints) (first $others)) -}}
{{- end -}}
{{- end }}

{{/* 0.16 brought the mode names Standard and Knative, and with them storageUris. */}}
{{- define "seqserve.checkKServe" -}}
{{- $crd := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "inferenceservices.serving.kserve.io" -}}
{{- range dig "spec" "versions" list $crd -}}
{{- if and (eq .name "v1beta1") (not (dig "schema" "openAPIV3Schema" "properties" "spec" "properties" "predictor" "properties" "storageUris" "" .)) -}}
{{- fail "This chart needs KServe 0.16 or later, and the cluster's is older." -}}
{{- end -}}
{{- end -}}
{{- end }}
