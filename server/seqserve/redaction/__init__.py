"""Redaction removes personal data from a text before the generator reads it.

The annotator finds people. A helper's worker, `scanner.py`, adds the numbers and addresses that
`identifiers.py` checks and the repeats that `repeats.py` finds. `placeholders.py` then writes the
redacted text in the front, and can put the values back into an answer.
"""
