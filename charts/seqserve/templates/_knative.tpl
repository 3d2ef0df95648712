{{/* Takes the root. Lists the feature flags without which Knative would refuse this predictor. */}}
{{- define "seqserve.knativeFlags" -}}
{{- $predictor := include "seqserve.predictor" . | fromYaml -}}
{{- $flags := list -}}
{{- range $field := list "affinity" "dnsConfig" "dnsPolicy" "hostAliases" "nodeSelector" "priorityClassName" "runtimeClassName" "schedulerName" "securityContext" "shareProcessNamespace" "tolerations" "topologySpreadConstraints" -}}
{{- if get $predictor $field }}{{ $flags = append $flags (lower $field) }}{{ end -}}
{{- end -}}
{{- if $predictor.initContainers }}{{ $flags = append $flags "init-containers" }}{{ end -}}
{{- range concat (include "seqserve.volumes" . | fromYaml).volumes ($predictor.volumes | default list) -}}
{{- with .persistentVolumeClaim -}}
{{- $flags = append $flags "persistent-volume-claim" -}}
{{- if not .readOnly }}{{ $flags = append $flags "persistent-volume-write" }}{{ end -}}
{{- end -}}
{{- end -}}
{{- range $flags | uniq | sortAlpha }}kubernetes.podspec-{{ . }} {{ end -}}
{{- end }}

{{/* Knative's own refusal would come later, and only in the service's events. */}}
{{- define "seqserve.checkKnative" -}}
{{- $needed := include "seqserve.knativeFlags" . | trim -}}
{{- $namespace := .Values.cluster.knativeNamespace -}}
{{- if and $needed $namespace -}}
{{- with lookup "v1" "ConfigMap" $namespace "config-features" -}}
{{- $features := .data | default dict -}}
{{- $missing := list -}}
{{- range splitList " " $needed -}}
{{- if not (has (get $features . | lower) (list "enabled" "allowed")) }}{{ $missing = append $missing . }}{{ end -}}
{{- end -}}
{{- if $missing -}}
{{- fail (printf "Knative would refuse these values. In the ConfigMap %s/config-features, set %s to enabled. Or use mode Standard." $namespace (join " and " $missing)) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end }}
