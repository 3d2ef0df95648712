{{- if .Values.dashboard.enabled }}
{{- $name := include "seqserve.name" . }}
{{- $whose := printf "%s/%s" .Release.Namespace $name }}
{{- $ours := include "seqserve.series" . | replace "\"" "\\\"" }}
{{- $dashboard := .Files.Get "files/dashboard.json" | replace "OURS" $ours | mustFromJson }}
{{- $own := dict "title" (printf "seqserve %s" $whose) "uid" (sha1sum $whose) -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels:
    {{- merge (dict) .Values.dashboard.labels (include "seqserve.labels" . | fromYaml) | toYaml | nindent 4 }}
  annotations:
    {{- toYaml .Values.dashboard.annotations | nindent 4 }}
data:
  seqserve-{{ .Release.Namespace }}-{{ $name }}.json: {{ merge $own $dashboard | toRawJson | quote }}
{{- end }}
