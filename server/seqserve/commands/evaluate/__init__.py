"""`seqserve evaluate` and `seqserve calibrate`, which both run a model on a labelled file.

The first scores the model's answers. The second fits `score.is_correct` to which of them are right.
"""
