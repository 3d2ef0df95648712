"""Reads requests and writes answers as genienlp does, for the models that it trained.

`dialect.py` is the way in. Only the front uses this package, and only for such a model.
"""
