"""Schedulers decide which jobs hold the KV cache, and which of those run in the next step.

They are pure policy, with no tensors and no clock. `continuous.py` serves the native engine, and
`cohort.py` the transformers engine.
"""
