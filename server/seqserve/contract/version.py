"""The version of seqserve, in a module of its own so that reading it imports nothing else."""

__version__ = "0.1.0"
