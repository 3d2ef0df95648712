"""Imports kserve safely. The package `api` imports this module before anything else from kserve.

kserve parses `sys.argv` when it is imported, accepts abbreviated flags, and exits on an error. So
`--model x` would set its `--model_name`, and a program's own `--workers auto` would end the
process. For the length of the import, its parser takes only whole flags, and gives up quietly on a
command line that is not meant for it. A program that starts a ModelServer keeps KServe's flags.
"""

import argparse
import warnings
from typing import Any

warnings.filterwarnings("ignore", "ORJSONResponse is deprecated")  # kserve itself uses it

_parse_known_args = argparse.ArgumentParser.parse_known_args


def _parse_leniently(parser: argparse.ArgumentParser, *arguments: Any) -> Any:
    parser.allow_abbrev = parser.exit_on_error = False
    try:
        return _parse_known_args(parser, *arguments)
    except argparse.ArgumentError:
        return _parse_known_args(parser, [])


argparse.ArgumentParser.parse_known_args = _parse_leniently  # type: ignore[method-assign,assignment]
try:
    import kserve
    from kserve import InferInput, InferOutput, InferRequest, InferResponse
    from kserve.protocol.infer_type import RequestedOutput
finally:
    argparse.ArgumentParser.parse_known_args = _parse_known_args  # type: ignore[method-assign]

__all__ = [
    "InferInput",
    "InferOutput",
    "InferRequest",
    "InferResponse",
    "RequestedOutput",
    "kserve",
]
