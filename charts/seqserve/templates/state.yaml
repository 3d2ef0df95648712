{{- with .Values.state }}
{{- if .size -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "seqserve.stateClaim" $ | quote }}
  labels:
    {{- include "seqserve.labels" $ | nindent 4 }}
  annotations:
    {{- /* It has users' glossaries, so it outlives the release. */}}
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ .accessMode }}]
  {{- with .storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .size }}}
{{- end }}
{{- end }}
