"""The protocols, each a thin adapter onto the front's one Service."""

from seqserve.api import kserve_import  # noqa: F401  (before any module here imports kserve itself)
