"""`seqserve predict`: the Service over a sentence or a file, with no port."""
