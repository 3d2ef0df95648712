"""Runs a Bootleg model as an annotator.

`stage.py` runs a checkpoint of Bootleg 1.1.0 in seqserve's own code: `mentions.py` finds the spans,
`inputs.py` tokenizes them and their candidates, and `scorer.py` has the network. `package.py` and
`package_1_0.py` run the real package, in version 1.1.0 or 1.0.5, under its own interpreter.
"""
