"""Rows of a table in, and predictions as columns out: for `predict`, Ray and Spark."""
