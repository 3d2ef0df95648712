# The default model on one GPU. Each worker and standby has a CUDA context in host memory too.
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
      - name: SEQSERVE_DEVICES
        value: cuda:0
      - name: SEQSERVE_MODEL_NAME
        value: seqserve
      - name: SEQSERVE_STATE_DIR
        value: none
      image: seqserve:cuda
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
          cpu: "4"
          memory: 10Gi
          nvidia.com/gpu: "1"
        requests:
          cpu: "4"
          memory: 10Gi
          nvidia.com/gpu: "1"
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
      type: Recreate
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
    tolerations:
    - effect: NoSchedule
      key: nvidia.com/gpu
      operator: Exists
    volumes:
    - emptyDir: {}
      name: cache
