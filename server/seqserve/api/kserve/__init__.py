"""KServe's protocols, and the kserve.Model behind them.

`v1.py` and `v2.py` have the REST routes, and `grpc_server.py` serves V2 over gRPC. All three run a
prediction through the hooks of the `Predictor` in `predictor.py`, which is the place to begin.
"""
