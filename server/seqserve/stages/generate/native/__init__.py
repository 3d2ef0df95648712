"""The native engine's decoder, which runs seqserve's own layers over a paged KV cache.

`decoder.py` gives cache blocks to sequences, `batching.py` lays a step's sequences out as arrays,
and `model_runner.py` runs the network on them. `on_cpu.py` and `on_gpu.py` build the runner.
"""
