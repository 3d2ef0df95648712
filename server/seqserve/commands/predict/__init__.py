"""`seqserve predict` answers a sentence or the rows of files, with a Service and no port.

`command.py` has the whole flow. It reads `inputs`, sends them through `answering`, and hands the
results to `writing`, where one of the `writers` encodes them for the `output`.
"""
