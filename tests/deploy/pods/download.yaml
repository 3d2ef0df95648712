# What KServe's controller made of the chart. Written by `make pods`.
chart: 0c7e9a8acd2f5cfc
pod:
  automountServiceAccountToken: false
  containers:
  - env:
    - name: SEQSERVE_MODEL
      value: /mnt/models
    - name: SEQSERVE_MODEL_NAME
      value: parser
    - name: SEQSERVE_STATE_DIR
      value: none
    - name: STORAGE_URI
      value: /mnt/models
    - name: INFERENCE_SERVICE_NAME
      value: parser
    image: seqserve:cpu
    imagePullPolicy: IfNotPresent
    lifecycle:
      preStop:
        exec:
          command:
          - sleep
          - '10'
    livenessProbe:
      failureThreshold: 3
      httpGet:
        path: /v2/health/live
        port: 8080
        scheme: HTTP
      periodSeconds: 10
      successThreshold: 1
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
        scheme: HTTP
      periodSeconds: 5
      successThreshold: 1
      timeoutSeconds: 3
    resources:
      limits:
        cpu: '2'
        memory: 3Gi
      requests:
        cpu: '2'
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
        scheme: HTTP
      periodSeconds: 2
      successThreshold: 1
      timeoutSeconds: 2
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    volumeMounts:
    - mountPath: /cache
      name: cache
    - mountPath: /mnt/models
      name: kserve-provision-location
      readOnly: true
  dnsPolicy: ClusterFirst
  enableServiceLinks: false
  initContainers:
  - args:
    - http://127.0.0.1:9000/models/parser.tar.gz
    - /mnt/models
    env:
    - name: HF_HUB_ENABLE_HF_TRANSFER
      value: '1'
    - name: HF_XET_HIGH_PERFORMANCE
      value: '1'
    - name: HF_XET_NUM_CONCURRENT_RANGE_GETS
      value: '8'
    image: kserve/storage-initializer:latest
    imagePullPolicy: Always
    name: storage-initializer
    resources:
      limits:
        cpu: '1'
        memory: 1Gi
      requests:
        cpu: 100m
        memory: 100Mi
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - mountPath: /mnt/models
      name: kserve-provision-location
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Always
  schedulerName: default-scheduler
  securityContext:
    runAsGroup: 10001
    runAsNonRoot: true
    runAsUser: 10001
    seccompProfile:
      type: RuntimeDefault
  terminationGracePeriodSeconds: 85
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
  volumes:
  - emptyDir: {}
    name: cache
  - emptyDir: {}
    name: kserve-provision-location
service_ports:
- name: http
  port: 80
  protocol: TCP
  targetPort: 8080
