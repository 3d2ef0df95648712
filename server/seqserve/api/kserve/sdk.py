"""Imports kserve safely. Import this module before anything else from kserve.

kserve parses `sys.argv` when it is imported, and it accepts abbreviated flags. So `--model x` would
set its `--model_name`, and `--max_beams` could end the process as ambiguous. This module hides the
arguments for the length of the import.
"""

import sys
import warnings

warnings.filterwarnings("ignore", "ORJSONResponse is deprecated")  # kserve itself uses it

_real_argv = sys.argv
sys.argv = _real_argv[:1]
try:
    import kserve
    from kserve import InferInput, InferOutput, InferRequest, InferResponse
    from kserve.protocol.infer_type import RequestedOutput
finally:
    sys.argv = _real_argv

__all__ = [
    "InferInput",
    "InferOutput",
    "InferRequest",
    "InferResponse",
    "RequestedOutput",
    "kserve",
]
