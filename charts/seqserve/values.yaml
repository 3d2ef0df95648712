# The image that you built with `make image` and pushed. No image is published.
image: seqserve:cpu
imagePullPolicy: IfNotPresent
# Such as [{name: my-registry}].
imagePullSecrets: []

# The InferenceService's name, and the model's name in URLs. Default: the release's name.
name: ""

# Set one of id, storageUri and pvc.claimName. With none, the default model is served.
model:
  # A hub id, downloaded at each start unless there is a cache.
  id: ""
  # Anything that KServe can fetch, such as s3://bucket/parser.
  storageUri: ""
  pvc:
    claimName: ""
    # The model's folder in the volume.
    path: ""
  # A Secret with a hub token, for a private model.
  tokenSecret:
    name: ""
    key: HF_TOKEN

# Several models, in place of model.id: names with a hub id, a folder or that model's settings.
# model.storageUri or model.pvc puts its files at /mnt/models, and `models: /mnt/models` serves each
# of its subfolders.
models: null
# A PersistentVolumeClaim that keeps downloads when a pod is replaced. Replicas may share it.
cache:
  claimName: ""

# A volume for the glossaries and documents that callers upload. With none, uploads are refused.
state:
  # A PersistentVolumeClaim of your own, or a size, such as 10Gi, for the chart to make one.
  claimName: ""
  size: ""
  storageClassName: ""
  # The claim's. Several replicas need ReadWriteMany.
  accessMode: ReadWriteOnce

# Any of the server's settings, such as {max_queue: 256, prompt: "summarize: {text}"}.
settings: {}
# A Secret with the api_key setting: one key, or a JSON object of named ones.
apiKeySecret:
  name: ""
  key: api-key
# For the image's entry point: flags, or a command and its flags.
args: []
# More environment variables, in a container's own form.
env: []
# Small files by name, which a ConfigMap puts in /etc/seqserve: a calibration, a catalog, choices,
# or the Python module of a predictor_class or an annotator.
files: {}
# More volumes for the pod, and where the server's container mounts them.
extraVolumes: []
extraVolumeMounts: []

# KServe's own fields. Tables are merged over what the chart writes, and null removes a key.
# Containers, variables and volumes are matched by name.
# Such as {logger: {mode: all, url: ...}, priorityClassName: high, initContainers: [...]}.
predictor: {}
# The server's container, such as {envFrom: [...], readinessProbe: {periodSeconds: 10}}.
container: {}
transformer: {}
explainer: {}
# For the InferenceService. KServe copies them to its pods.
annotations: {}
labels: {}
# For everything that the chart makes.
commonLabels: {}

# A kubernetes.io/tls Secret, such as cert-manager's, for TLS on REST and gRPC. Standard mode only.
tls:
  secretName: ""
# Lets only this release's pods, and those in `from`, reach the server.
networkPolicy:
  enabled: false
  # Peers, in a NetworkPolicy's own form. Name your callers, your gateway and your Prometheus.
  from: []
  # Rules for what the pod may reach. null leaves that open, and [] closes it.
  egress: null

# What the service's port 80 carries: rest or grpc.
protocol: rest
# Standard or Knative. KServe does not let it change after the first install.
mode: Standard
# Also install a ServingRuntime, and serve through it. It needs a storageUri or a PVC.
runtime:
  enabled: false

# Threads follow the CPU limit, and the supervisor acts before the memory limit is reached.
resources:
  requests: {cpu: "2", memory: 3Gi}
  limits: {cpu: "2", memory: 3Gi}
# GPUs a replica, which need a cuda image. A pod that cannot use them fails to start.
gpus: 0
# How many of those share one copy of the model, for one that does not fit a card.
gpusPerWorker: 1
nodeSelector: {}
tolerations: []
affinity: {}
# The account that holds the credentials for storageUri. Its token is not mounted.
serviceAccountName: ""
podAnnotations: {}
podLabels: {}

# With autoscaling, the fewest. Knative mode can take 0.
replicas: 1
autoscaling:
  # Standard mode scales with KEDA on seqserve_queue_depth; Knative on requests in flight.
  enabled: false
  maxReplicas: 4
  # Instances waiting or running (Knative: requests) that one replica should have.
  target: 16
  # A Prometheus that scrapes these pods, for KEDA.
  prometheusAddress: http://prometheus-operated.monitoring.svc:9090
  # A KEDA TriggerAuthentication for that Prometheus, and its modes, such as bearer or basic,tls.
  authentication:
    name: ""
    modes: bearer
disruptionBudget:
  enabled: false
  maxUnavailable: 1

# How long a download and a load may take.
startupSeconds: 1800
rollout:
  # Standard mode only. Start the new pod before the old one stops. Default: yes, unless it needs a
  # GPU or a ReadWriteOnce volume for its state, which the old pod may be holding.
  surge: null
  # How long a stopping pod goes on taking requests, while it leaves the load balancers.
  preStopSeconds: 10
  # Knative mode only: the share of traffic for the newest revision. The rest stays on the last
  # one that had all of it.
  canaryPercent: null

# What the cluster's own configuration says.
cluster:
  # Refuse a KServe older than 0.16. Turn it off if you may not read CustomResourceDefinitions.
  checkKServe: true
  # uidModelcar in KServe's configuration, as which an oci:// model's containers run.
  modelcarUid: 1010
  # Where Knative's feature flags are checked, if these values need any. "" checks nothing.
  knativeNamespace: knative-serving
  # max-revision-timeout-seconds in Knative's.
  knativeMaxTimeoutSeconds: 600

securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}

# These two need the Prometheus Operator. `labels` are those that your Prometheus selects by.
podMonitor:
  enabled: false
  interval: 15s
  labels: {}
alerts:
  enabled: false
  errorRatio: 0.05  # of requests that fail, or of instances that are refused or truncated
  latencySeconds: 10  # at the 99th percentile
  restarts: 4  # of a stage's workers, in 15 minutes
  labels: {}

# A Grafana dashboard, in a ConfigMap that Grafana's sidecar finds by these labels.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
  annotations: {}
