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
          expr: sum by (model, stage) (increase(seqserve_worker_restarts_total{ {{- $ours }},reason!~"retired|over_limit"}[15m])) > {{ .Values.alerts.restarts }}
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
        - alert: SeqserveErrors
          expr: >-
            sum by (model) (rate(seqserve_requests_total{ {{- $ours }},code=~"internal_error|unavailable|not_ready|model_unavailable"}[5m]))
            / sum by (model) (rate(seqserve_requests_total{ {{- $ours -}} }[5m])) > {{ .Values.alerts.errorRatio }}
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: Requests to {{ $name }} fail through no fault of their callers'. The pod's log has each cause.
        - alert: SeqserveInstancesFailing
          expr: >-
            sum by (model) (rate(seqserve_instances_total{ {{- $ours }},outcome=~"truncated|input_too_long|input_crashes_model|unavailable"}[15m]))
            / sum by (model) (rate(seqserve_instances_total{ {{- $ours -}} }[15m])) > {{ .Values.alerts.errorRatio }}
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Many inputs to {{ $name }} are refused or truncated. seqserve_instances_total says how.
        - alert: SeqserveSlow
          expr: histogram_quantile(0.99, sum by (model, le) (rate(seqserve_request_seconds_bucket{ {{- $ours -}} }[5m]))) > {{ .Values.alerts.latencySeconds }}
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: One in a hundred requests to {{ $name }} takes over {{ .Values.alerts.latencySeconds }} s.
        - alert: SeqserveModelFailed
          expr: max by (model) (seqserve_model_state{ {{- $ours }},state="failed"}) > 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: A model of {{ $name }} cannot be loaded. The pod's log and /status say why.
        - alert: SeqserveReloadFailed
          expr: max by (model) (seqserve_reload_failed{ {{- $ours -}} }) > 0
          labels: {severity: warning}
          annotations:
            summary: A reload of {{ $name }} failed, so the old model serves, and a new pod may not start. /status says why.
        - alert: SeqserveNoStandby
          expr: sum by (model, stage) (seqserve_standbys_missing{ {{- $ours -}} }) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: A standby of {{ $name }} cannot start, so a crash will take longer to mend. The pod's log says why.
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
