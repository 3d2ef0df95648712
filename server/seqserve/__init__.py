"""A KServe predictor that finds the entities in a text and runs a seq2seq model on it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seqserve.mention import Mention
    from seqserve.predictor import Predictor
    from seqserve.settings import Settings

__all__ = ["Mention", "Predictor", "Settings"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Lazy, because workers import this package and must load neither kserve nor pydantic.
    if name in __all__:
        return getattr(import_module(f"seqserve.{name.lower()}"), name)
    raise AttributeError(f"module 'seqserve' has no attribute {name!r}")
