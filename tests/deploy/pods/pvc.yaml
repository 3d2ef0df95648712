# What KServe's controller made of the chart. Written by `make pods`.
chart: 88ed6907905d468a
pod:
  automountServiceAccountToken: false
  containers:
  - env:
    - name: SEQSERVE_MODEL
      value: /mnt/models
    - name: SEQSERVE_MODEL_NAME
      value: parser
    - name: SEQSERVE_STATE_DIR
      value: /state
    - name: INFERENCE_SERVICE_NAME
      value: parser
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
    - mountPath: /state
      name: state
    - mountPath: /mnt/models
      name: kserve-pvc-source
      readOnly: true
      subPath: parser
  dnsPolicy: ClusterFirst
  enableServiceLinks: false
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Always
  schedulerName: default-scheduler
  securityContext:
    fsGroup: 10001
    fsGroupChangePolicy: Always
    runAsGroup: 10001
    runAsNonRoot: true
    runAsUser: 10001
    seccompProfile:
      type: RuntimeDefault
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
  - name: state
    persistentVolumeClaim:
      claimName: parser-state
  - name: kserve-pvc-source
    persistentVolumeClaim:
      claimName: models
service_ports:
- name: http
  port: 80
  protocol: TCP
  targetPort: 8080
