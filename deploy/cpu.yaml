# The default model on a CPU.
# Written by `make manifests` from the chart.
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: "seqserve"
  labels:
    app.kubernetes.io/name: seqserve
    app.kubernetes.io/instance: "seqserve"
  annotations:
    serving.kserve.io/deploymentMode: Standard
    serving.kserve.io/autoscalerClass: none
spec:
  predictor:
    minReplicas: 1
    maxReplicas: 1
    timeout: 65
    deploymentStrategy:
      type: RollingUpdate
      rollingUpdate:
        maxSurge: 1
        maxUnavailable: 0
    terminationGracePeriodSeconds: 85
    securityContext:
      runAsNonRoot: true
      seccompProfile: {type: RuntimeDefault}
    automountServiceAccountToken: false
    enableServiceLinks: false
    containers:
      - name: kserve-container
        image: "seqserve:cpu"
        imagePullPolicy: IfNotPresent
        ports:
          - name: http
            containerPort: 8080
            protocol: TCP
        startupProbe:
          httpGet: {path: /v2/health/ready, port: 8080}
          periodSeconds: 2
          timeoutSeconds: 2
          failureThreshold: 900
        readinessProbe:
          httpGet: {path: /v2/health/ready, port: 8080}
          periodSeconds: 5
          timeoutSeconds: 3
          failureThreshold: 2
        livenessProbe:
          httpGet: {path: /v2/health/live, port: 8080}
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 3
        lifecycle:
          preStop:
            exec:
              command: [sleep, "10"]
        resources:
          limits:
            cpu: "2"
            memory: "3Gi"
          requests:
            cpu: "2"
            memory: "3Gi"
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
        volumeMounts:
          - {name: cache, mountPath: /cache}
        env:
          - name: SEQSERVE_MODEL_NAME
            value: "seqserve"
          - name: SEQSERVE_STATE_DIR
            value: "none"
          
    volumes:
      - {name: cache, emptyDir: {}}
