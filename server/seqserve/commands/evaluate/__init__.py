"""`seqserve evaluate` and `seqserve calibrate`: a model on a labelled file."""
