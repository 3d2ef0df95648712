"""`seqserve.load` puts the server's pipeline and workers behind plain calls, for notebooks."""

from seqserve.runner.runner import Runner, load

__all__ = ["Runner", "load"]
