"""The protocols that seqserve speaks. Each is a thin adapter onto the front's one Service.

`server.py` runs the REST and gRPC listeners, and `lines.py` runs genienlp's line protocol. Each
family of REST routes has a folder, and `http/`, `telemetry/` and `uploads/` hold what they share.
"""

from seqserve.api.kserve import sdk  # noqa: F401  (before any module here imports kserve itself)
