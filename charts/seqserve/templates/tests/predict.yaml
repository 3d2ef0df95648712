apiVersion: v1
kind: Pod
metadata:
  name: {{ include "seqserve.name" . }}-test
  labels:
    {{- include "seqserve.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- with .Values.imagePullSecrets }}
  imagePullSecrets:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  containers:
    - name: predict
      image: {{ .Values.image | quote }}
      imagePullPolicy: {{ .Values.imagePullPolicy }}
      command: [python, -c, {{ .Files.Get "files/predict.py" | quote }}]
      env:
        - {name: PROTOCOL, value: {{ .Values.protocol }}}
        - {name: ADDRESS, value: "{{ include "seqserve.host" . }}:80"}
        - {name: MODEL, value: {{ include "seqserve.modelName" . | quote }}}
        {{- if kindIs "string" .Values.models }}
        - {name: MODELS, value: {{ quote .Values.models }}}
        {{- end }}
        - {name: PATIENCE, value: {{ quote .Values.startupSeconds }}}
        {{- with .Values.tls.secretName }}
        - name: CERTIFICATE
          valueFrom:
            secretKeyRef: {name: {{ quote . }}, key: tls.crt}
        {{- end }}
        {{- include "seqserve.apiKey" . | nindent 8 }}
      resources:
        requests: {cpu: 100m, memory: 256Mi}
        limits: {cpu: "1", memory: 256Mi}
      securityContext:
        {{- include "seqserve.securityContext" . | nindent 8 }}
