# What KServe's controller made of the chart. Written by `make pods`.
chart: 1c89e24eb1ec9179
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
    - name: SEQSERVE_TLS_CERTIFICATE
      value: /etc/tls/tls.crt
    - name: SEQSERVE_TLS_KEY
      value: /etc/tls/tls.key
    - name: STORAGE_URI
      value: /mnt/models
    - name: SEQSERVE_API_KEY
      valueFrom:
        secretKeyRef:
          key: api-key
          name: keys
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
        scheme: HTTPS
      periodSeconds: 10
      successThreshold: 1
      timeoutSeconds: 5
    name: kserve-container
    ports:
    - containerPort: 8080
      name: https
      protocol: TCP
    readinessProbe:
      failureThreshold: 2
      httpGet:
        path: /v2/health/ready
        port: 8080
        scheme: HTTPS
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
        scheme: HTTPS
      periodSeconds: 2
      successThreshold: 1
      timeoutSeconds: 2
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    volumeMounts:
    - mountPath: /cache
      name: cache
    - mountPath: /etc/tls
      name: tls
      readOnly: true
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
  - name: tls
    secret:
      defaultMode: 420
      secretName: certificate
  - name: kserve-pvc-source
    persistentVolumeClaim:
      claimName: models
service_ports:
- name: https
  port: 80
  protocol: TCP
  targetPort: 8080
