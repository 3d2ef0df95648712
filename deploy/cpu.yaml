# The default model on a CPU.
# Written by `make manifests` from the chart.
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: "seqserve"
  labels:
    app.kubernetes.io/instance: seqserve
    app.kubernetes.io/name: seqserve
  annotations:
    serving.kserve.io/autoscalerClass: none
    serving.kserve.io/deploymentMode: Standard
spec:
  predictor:
    automountServiceAccountToken: false
    containers:
    - env:
      - name: SEQSERVE_MODEL_NAME
        value: seqserve
      - name: SEQSERVE_STATE_DIR
        value: none
      image: seqserve:cpu
      imagePullPolicy: IfNotPresent
      lifecycle:
        preStop:
          exec:
            command:
            - sleep
            - "10"
      livenessProbe:
        failureThreshold: 3
        httpGet:
          path: /v2/health/live
          port: 8080
        periodSeconds: 10
        timeoutSeconds: 5
      name: kserve-container
      ports:
      - containerPort: 8080
        name: http
        protocol: TCP
      readinessProbe:
        failureThreshold: 2
        httpGet:
          path: /v2/health/ready
          port: 8080
        periodSeconds: 5
        timeoutSeconds: 3
      resources:
        limits:
          cpu: "2"
          memory: 3Gi
        requests:
          cpu: "2"
          memory: 3Gi
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop:
          - ALL
        readOnlyRootFilesystem: true
        runAsGroup: 10001
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile:
          type: RuntimeDefault
      startupProbe:
        failureThreshold: 900
        httpGet:
          path: /v2/health/ready
          port: 8080
        periodSeconds: 2
        timeoutSeconds: 2
      volumeMounts:
      - mountPath: /cache
        name: cache
    deploymentStrategy:
      rollingUpdate:
        maxSurge: 1
        maxUnavailable: 0
      type: RollingUpdate
    enableServiceLinks: false
    maxReplicas: 1
    minReplicas: 1
    securityContext:
      runAsGroup: 10001
      runAsNonRoot: true
      runAsUser: 10001
      seccompProfile:
        type: RuntimeDefault
    terminationGracePeriodSeconds: 85
    timeout: 65
    volumes:
    - emptyDir: {}
      name: cache
