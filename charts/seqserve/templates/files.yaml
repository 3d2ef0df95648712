{{- with .Values.files -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "seqserve.filesName" $ }}
  labels:
    {{- include "seqserve.labels" $ | nindent 4 }}
data:
  {{- toYaml . | nindent 2 }}
{{- end }}
