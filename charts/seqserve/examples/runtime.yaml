# A ServingRuntime, and a service that uses it. Point storageUri at your model's folder.
image: seqserve:cpu
runtime:
  enabled: true
model:
  storageUri: pvc://models/parser
