"""`seqserve predict`: the Predictor over a sentence or a file, with no port."""
