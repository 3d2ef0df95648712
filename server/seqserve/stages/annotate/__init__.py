"""The annotate stage, which finds the mentions in a text. Only workers import it.

`stage.py` and `engine.py` give every annotator its batches. The annotators are a tagger (`ner.py`),
the catalog linker (`linking/`), which runs alone or after the tagger, and Bootleg (`bootleg/`).
"""
