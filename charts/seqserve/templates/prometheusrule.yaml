{{- if .Values.alerts.enabled }}
{{- $name := include "seqserve.name" . }}
{{- $ours := include "seqserve.series" . -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ quote $name }}
  labels:
    {{- merge (dict) .Values.alerts.labels (include "seqserve.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  groups:
    - name: seqserve-{{ $name }}
      rules:
        - alert: SeqserveWorkersRestarting
          expr: sum by (model, stage) (increase(seqserve_worker_restarts_total{ {{- $ours }},reason!="retired"}[15m])) > 4
          labels: {severity: warning}
          annotations:
            summary: Workers of {{ $name }} keep dying. The pod's log and /status say why.
        - alert: SeqserveInputsQuarantined
          expr: max by (model) (seqserve_quarantined_inputs{ {{- $ours -}} }) > 0
          labels: {severity: warning}
          annotations:
            summary: An input crashes {{ $name }}. The pod's log names its request after blamed=.
        - alert: SeqserveOverloaded
          expr: sum by (model) (rate(seqserve_requests_total{ {{- $ours }},code=~"overloaded|deadline_exceeded"}[5m])) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Requests to {{ $name }} meet a full queue or miss their deadline. Add replicas.
        - alert: SeqserveModelFailed
          expr: max by (model) (seqserve_model_state{ {{- $ours }},state="failed"}) > 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: A model of {{ $name }} cannot be loaded. The pod's log and /status say why.
        - alert: SeqserveNoReadyWorker
          expr: >-
            sum by (model, stage) (seqserve_workers_ready{ {{- $ours -}} }) == 0
            {{- if .Values.replicas }}
            or absent(seqserve_workers_ready{ {{- $ours -}} })
            unless on () seqserve_model_state{ {{- $ours }},state="unloaded"} == 1
            {{- end }}
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No replica of {{ $name }} has a worker ready.
{{- end }}
