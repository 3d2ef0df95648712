"""A KServe predictor that finds the entities in a text and runs a seq2seq model on it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from seqserve.contract.version import __version__

if TYPE_CHECKING:
    from seqserve.api.kserve.predictor import Predictor
    from seqserve.batch.predictor import BatchPredictor
    from seqserve.contract.errors import PredictionError, RetryableError, SeqserveError, StartError
    from seqserve.contract.mention import Mention
    from seqserve.request.errors import ForbiddenError, InvalidRequestError, RequestError
    from seqserve.runner import Runner, load
    from seqserve.settings import Settings

__all__ = [
    "BatchPredictor",
    "ForbiddenError",
    "InvalidRequestError",
    "Mention",
    "PredictionError",
    "Predictor",
    "RequestError",
    "RetryableError",
    "Runner",
    "SeqserveError",
    "Settings",
    "StartError",
    "__version__",
    "load",
]

_MODULE_OF_NAME = {
    "BatchPredictor": "seqserve.batch.predictor",
    "ForbiddenError": "seqserve.request.errors",
    "InvalidRequestError": "seqserve.request.errors",
    "Mention": "seqserve.contract.mention",
    "PredictionError": "seqserve.contract.errors",
    "Predictor": "seqserve.api.kserve.predictor",
    "RequestError": "seqserve.request.errors",
    "RetryableError": "seqserve.contract.errors",
    "Runner": "seqserve.runner",
    "SeqserveError": "seqserve.contract.errors",
    "Settings": "seqserve.settings",
    "StartError": "seqserve.contract.errors",
    "load": "seqserve.runner",
}


def __getattr__(name: str) -> Any:
    """Import a public name at its first use.

    Workers import this package too, and must load neither KServe nor pydantic.
    """
    if name in _MODULE_OF_NAME:
        return getattr(import_module(_MODULE_OF_NAME[name]), name)
    raise AttributeError(f"module 'seqserve' has no attribute {name!r}")
