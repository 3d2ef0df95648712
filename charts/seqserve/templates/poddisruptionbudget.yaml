{{- if .Values.disruptionBudget.enabled -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "seqserve.name" . | quote }}
  labels:
    {{- include "seqserve.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.disruptionBudget.maxUnavailable }}
  selector:
    {{- include "seqserve.selector" . | nindent 4 }}
{{- end }}
