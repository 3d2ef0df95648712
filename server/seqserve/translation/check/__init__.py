"""Checks each sentence's translation against its source, and tries a doubtful one again.

`coverage.py` asks of the model's attention whether every part of each has a counterpart in the
other. `baseline.py` calibrates that on the model and the language pair. `rules.py` and `amounts.py`
have what attention cannot see, and `retry.py` has the order of the attempts.
"""
