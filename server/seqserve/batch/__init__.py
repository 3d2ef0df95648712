"""Turns a table's rows into instances, and their predictions into columns.

`seqserve predict`, `seqserve evaluate` and `BatchPredictor`, which runs in Ray and Spark, share it.
"""
