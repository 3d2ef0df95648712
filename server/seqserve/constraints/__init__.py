"""Turns patterns, schemas, grammars and banned phrases into masks of the tokens that may come next.

`lark.py` writes each kind of constraint as a grammar, and `grammar.py` follows that token by token.
`banned.py` does the same for phrases. Both work on the tokens' bytes, from `vocabulary.py`.
"""
