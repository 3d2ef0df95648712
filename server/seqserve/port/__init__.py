"""The boundary between the pipeline and the code that wraps it, which today is translation.

The pipeline asks a `Handler` how one instance becomes segments and answers. The handler reaches the
model only through a `Port`. Neither side imports the other.
"""
