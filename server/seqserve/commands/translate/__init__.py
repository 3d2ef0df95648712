"""`seqserve translate`: writes each file again in its own format, in other languages."""
