"""KServe's V1 and V2 protocols, on REST and gRPC, and the kserve.Model."""

from seqserve.api.kserve import sdk  # noqa: F401  (before any module here imports kserve itself)
