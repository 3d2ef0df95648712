# What KServe's controller made of the chart. Written by `make pods`.
chart: 75f86bfab2fa637a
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
      name: kserve-pvc-source
      readOnly: true
      subPath: parser
  - args:
    - --log-url
    - http://127.0.0.1:9000
    - --source-uri
    - parser-predictor-0
    - --log-mode
    - all
    - --inference-service
    - parser
    - --namespace
    - voice
    - --endpoint
    - ''
    - --component
    - predictor
    - --logger-tls-skip-verify
    - 'false'
    - --component-port
    - '8080'
    env:
    - name: SERVING_READINESS_PROBE
      value: '{"httpGet":{"path":"/v2/health/ready","port":8080,"scheme":"HTTP"},"timeoutSeconds":3,"periodSeconds":5,"successThreshold":1,"failureThreshold":2}'
    image: kserve/agent:latest
    imagePullPolicy: Always
    name: agent
    ports:
    - containerPort: 9081
      name: agent-port
      protocol: TCP
    readinessProbe:
      failureThreshold: 3
      httpGet:
        httpHeaders:
        - name: K-Network-Probe
          value: queue
        path: /v2/health/ready
        port: 9081
        scheme: HTTP
      periodSeconds: 10
      successThreshold: 1
      timeoutSeconds: 1
    resources:
      limits:
        cpu: '1'
        memory: 1Gi
      requests:
        cpu: 100m
        memory: 100Mi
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
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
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
  - name: kserve-pvc-source
    persistentVolumeClaim:
      claimName: models
service_ports:
- name: http
  port: 80
  protocol: TCP
  targetPort: 9081
