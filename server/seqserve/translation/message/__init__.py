"""Interface strings, which is the text format `message`.

A message is taken apart into patterns: its own text, and each branch of its plurals and selects
(`patterns.py`). A pattern is words with placeholders and tags among them (`tokens.py`). All of them
are translated as the blocks of one text, and are then put together and read back (`handler.py`).
"""
