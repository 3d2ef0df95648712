# A shared service: three tasks on one copy of T5, and a summariser that loads on demand.
models:
  translate:
    model: google-t5/t5-small
    language_pairs: en-de,en-fr,en-ro
  headline:
    model: google-t5/t5-small
    prompt: "summarize: {text}"
  route:
    model: google-t5/t5-small
    prompt: "sst2 sentence: {text}"
    choices: [positive, negative]
  summarise: facebook/bart-large-cnn
settings:
  model_name: translate
  preload: [translate]
resources:
  requests: {cpu: "2", memory: 4Gi}
  limits: {cpu: "2", memory: 4Gi}
cache:
  claimName: seqserve-downloads
podLabels:
  team: language
