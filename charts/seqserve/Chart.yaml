apiVersion: v2
name: seqserve
description: A KServe InferenceService for a seq2seq model, with entities, a length gate and crash recovery
type: application
version: 0.1.0
appVersion: 0.1.0
