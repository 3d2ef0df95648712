# `seqserve predict --ray` on KubeRay. Build the image with `make image ARGS="--target ray"`, and
# set it, the input and the output below. With --resume, a job that is run again goes on.
# A bad row gets its error in the output and is counted, and does not fail the job.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: seqserve-predict
spec:
  entrypoint: >-
    seqserve predict --ray auto --resume --allow_failed_rows --threads 2
    --model google-t5/t5-small --target_language de
    --input s3://bucket/texts/ --output s3://bucket/translated/
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    headGroupSpec:
      # No actor runs beside the driver.
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: ray-head
              image: seqserve:cpu
              env: &env
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              resources:
                requests: {cpu: "1", memory: 4Gi}
                limits: {cpu: "2", memory: 4Gi}
    workerGroupSpecs:
      - groupName: workers
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: seqserve:cpu
                env: *env
                resources:
                  requests: {cpu: "8", memory: 12Gi}
                  limits: {cpu: "8", memory: 12Gi}
