"""The torch side of `seqserve train`, which runs in a process of its own.

`vocabulary.py` gives a model the characters that it lacks, and `loop.py` trains it.
"""
