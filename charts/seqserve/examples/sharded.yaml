# flan-t5-xxl on two GPUs that share it, behind an API key.
image: seqserve:cuda
model: {id: google/flan-t5-xxl}
settings: {dtype: bfloat16, standby: false, start_timeout: 1700}
apiKeySecret: {name: seqserve-keys}
gpus: 2
gpusPerWorker: 2
resources:
  requests: {cpu: "4", memory: 64Gi}
  limits: {cpu: "4", memory: 64Gi}
