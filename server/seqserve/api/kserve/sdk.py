"""Imports kserve. Import this before anything else of kserve's.

kserve parses `sys.argv` when it is imported, and matches prefixes: `--model x` would set its
`--model_name`, and `--max_beams` can end the process as ambiguous.
"""

import sys
import warnings

warnings.filterwarnings("ignore", "ORJSONResponse is deprecated")  # kserve's use, not ours

_argv, sys.argv = sys.argv, sys.argv[:1]
try:
    import kserve
    from kserve import InferInput, InferOutput, InferRequest, InferResponse
    from kserve.protocol.infer_type import RequestedOutput
finally:
    sys.argv = _argv

__all__ = [
    "InferInput",
    "InferOutput",
    "InferRequest",
    "InferResponse",
    "RequestedOutput",
    "kserve",
]
