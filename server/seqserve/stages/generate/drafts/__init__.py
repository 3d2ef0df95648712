"""Speculative decoding. The model verifies every drafted token, so a bad draft costs only time.

`lookup.py` drafts from n-grams, `int8_model.py` from a quantised copy of the decoder, and
`drafter.py` chooses between them.
"""
