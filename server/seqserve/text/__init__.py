"""Turns a caller's text into the ids that the encoder gets, and the decoder's ids back into text.

Start with `gate.py`. It builds an input by the rules in `prompt.py`, tokenizes it with
`tokenizer.py`, and checks that the model can take it. `detokenizer.py` is the way back.
"""
