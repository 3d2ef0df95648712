{{- if .Values.podMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "seqserve.name" . | quote }}
  labels:
    {{- merge (dict) .Values.podMonitor.labels (include "seqserve.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    {{- include "seqserve.selector" . | nindent 4 }}
  podMetricsEndpoints:
    - path: /metrics
      interval: {{ .Values.podMonitor.interval }}
      {{- if .Values.tls.secretName }}
      port: https
      scheme: https
      {{- /* A pod is scraped at its own address, which no certificate names. */}}
      tlsConfig: {insecureSkipVerify: true}
      {{- else if eq .Values.mode "Standard" }}
      port: http
      {{- else }}
      {{- /* Knative renames the one port that it allows, and that may be the gRPC one. */}}
      port: user-port
      relabelings:
        - action: replace
          sourceLabels: [__address__]
          regex: "(.+):[0-9]+"
          targetLabel: __address__
          replacement: "${1}:{{ include "seqserve.httpPort" . }}"
      {{- end }}
{{- end }}
