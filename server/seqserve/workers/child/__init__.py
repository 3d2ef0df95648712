"""The code that runs inside a template or a worker, around its stage.

A child starts in `boot`, loads its stage and forks in `life`, and then serves jobs in `loop`. It
may run under a stage's own interpreter, so all of this needs only Python 3.8's standard library.
"""
