# The default model on one GPU. Each worker and standby has a CUDA context in host memory too.
image: seqserve:cuda
gpus: 1
resources:
  requests: {cpu: "4", memory: 10Gi}
  limits: {cpu: "4", memory: 10Gi}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
