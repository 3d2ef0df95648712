"""A KServe predictor that finds the entities in a text and runs a seq2seq model on it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seqserve.api.kserve.predictor import Predictor
    from seqserve.batch.predictor import BatchPredictor
    from seqserve.contract.errors import PredictionError, SeqserveError, StartError
    from seqserve.contract.mention import Mention
    from seqserve.runner import Runner, load
    from seqserve.settings import Settings

__all__ = [
    "BatchPredictor",
    "Mention",
    "PredictionError",
    "Predictor",
    "Runner",
    "SeqserveError",
    "Settings",
    "StartError",
    "load",
]
__version__ = "0.1.0"

_HOMES = {
    "BatchPredictor": "batch.predictor",
    "Mention": "contract.mention",
    "Predictor": "api.kserve.predictor",
    "Settings": "settings",
    "PredictionError": "contract.errors",
    "SeqserveError": "contract.errors",
    "StartError": "contract.errors",
    "Runner": "runner",
    "load": "runner",
}


def __getattr__(name: str) -> Any:
    # Lazy, because workers import this package and must load neither kserve nor pydantic.
    if name in _HOMES:
        return getattr(import_module(f"seqserve.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'seqserve' has no attribute {name!r}")
