"""KServe's protocols, and the kserve.Model behind them.

`v1.py` and `v2.py` have the REST routes, and `grpc_server.py` serves V2 over gRPC. All three run a
prediction through the `Predictor` in `predictor.py`.
"""

from seqserve.api.kserve import sdk  # noqa: F401  (before any module here imports kserve itself)
