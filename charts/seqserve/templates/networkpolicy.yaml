{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "seqserve.name" . | quote }}
  labels:
    {{- include "seqserve.labels" . | nindent 4 }}
spec:
  podSelector:
    {{- include "seqserve.selector" . | nindent 4 }}
  policyTypes: [Ingress{{ if not (kindIs "invalid" .Values.networkPolicy.egress) }}, Egress{{ end }}]
  ingress:
    - from:
        {{- /* This release's own pods: a transformer, an explainer and `helm test`. */}}
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: seqserve
              app.kubernetes.io/instance: {{ .Release.Name | quote }}
        {{- if and (eq .Values.mode "Knative") .Values.cluster.knativeNamespace }}
        {{- /* Knative's activator and autoscaler. */}}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote .Values.cluster.knativeNamespace }}}
        {{- end }}
        {{- with .Values.networkPolicy.from }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  {{- with .Values.networkPolicy.egress }}
  egress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
