{{/* Values that do not go together, or that this cluster would refuse. */}}
{{- define "seqserve.checkValues" -}}
{{- $values := .Values -}}
{{- $standard := eq $values.mode "Standard" -}}
{{- if and $values.autoscaling.enabled (gt (int $values.replicas) (int $values.autoscaling.maxReplicas)) -}}
{{- fail "replicas is over autoscaling.maxReplicas." -}}
{{- end -}}
{{- if and $standard (not (kindIs "invalid" $values.rollout.canaryPercent)) -}}
{{- fail "rollout.canaryPercent needs Knative mode." -}}
{{- end -}}
{{- if and $standard (not $values.replicas) -}}
{{- fail "Only Knative mode can wake a service from 0 replicas." -}}
{{- end -}}
{{- if contains "://" $values.model.id -}}
{{- fail "model.id is a hub id, such as google-t5/t5-small. Give a URI as model.storageUri." -}}
{{- end -}}
{{- if and $values.model.tokenSecret.name (hasPrefix "hf://" $values.model.storageUri) (ne $values.model.tokenSecret.key "HF_TOKEN") -}}
{{- fail "KServe's storage initializer reads only the key HF_TOKEN of model.tokenSecret." -}}
{{- end -}}
{{- if and $values.tls.secretName (or (not $standard) (hasKey $values.predictor "logger") (hasKey $values.predictor "batcher")) -}}
{{- fail "tls cannot go with Knative mode, a logger or a batcher, whose proxies speak plain HTTP to the server." -}}
{{- end -}}
{{- if $values.cluster.checkKServe }}{{ include "seqserve.checkKServe" . }}{{ end -}}
{{- if not $standard }}{{ include "seqserve.checkKnative" . }}{{ end -}}
{{- end }}

{{/* Takes the root and state_dir. A glossary that one replica took must be there for the others. */}}
{{- define "seqserve.checkState" -}}
{{- $values := (first .).Values -}}
{{- $folder := printf "%s/" (clean (last .)) -}}
{{- $most := ternary $values.autoscaling.maxReplicas $values.replicas $values.autoscaling.enabled -}}
{{- $most = max ($values.predictor.maxReplicas | default $most) $values.predictor.minReplicas -}}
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
