"""Brings an existing result up to date with its source, and changes nothing else in it.

`lock.py` remembers each unit's last source. From that, `keyed.py` plans the update of a file of
strings, `blocks.py` that of a page, and `whole.py` that of any other file. None needs a model.
"""
