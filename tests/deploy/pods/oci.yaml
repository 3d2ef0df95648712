# What KServe's controller made of the chart. Written by `make pods`.
chart: 294563ba4788a0ab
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
      value: oci://example.com/parser:1
    - name: INFERENCE_SERVICE_NAME
      value: parser
    - name: MODEL_INIT_MODE
      value: async
    image: seqserve:cpu
    imagePullPolicy: IfNotPresent
    lifecycle:
      preStop:
        exec:
          command:
          - sleep
          - '1'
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
      runAsUser: 1010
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
    - mountPath: /mnt
      name: kserve-provision-location
  - args:
    - sh
    - -c
    - ln -sf /proc/$$$$/root/models /mnt/models && sleep infinity
    image: example.com/parser:1
    imagePullPolicy: IfNotPresent
    name: modelcar
    resources:
      limits:
        cpu: 10m
        memory: 15Mi
      requests:
        cpu: 10m
        memory: 15Mi
    securityContext:
      runAsUser: 1010
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
    - mountPath: /mnt
      name: kserve-provision-location
  dnsPolicy: ClusterFirst
  enableServiceLinks: false
  initContainers:
  - args:
    - sh
    - -c
    - 'echo ''Pre-fetching modelcar example.com/parser:1: '' && [ -d /models ] &&
      [ "$$(ls -A /models)" ] && echo ''OK ... Prefetched and valid (/models exists)''
      || (echo ''NOK ... Prefetched but modelcar is invalid (/models does not exist
      or is empty)'' && exit 1)'
    image: example.com/parser:1
    imagePullPolicy: IfNotPresent
    name: modelcar-init
    resources:
      limits:
        cpu: 10m
        memory: 15Mi
      requests:
        cpu: 10m
        memory: 15Mi
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: FallbackToLogsOnError
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Always
  schedulerName: default-scheduler
  securityContext:
    runAsGroup: 10001
    runAsNonRoot: true
    runAsUser: 1010
    seccompProfile:
      type: RuntimeDefault
  shareProcessNamespace: true
  terminationGracePeriodSeconds: 76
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
