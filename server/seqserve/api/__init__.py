"""Protocols: each is a thin adapter onto the one Predictor."""

from seqserve import sdk  # noqa: F401  (before any module here imports kserve itself)
