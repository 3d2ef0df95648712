"""The architectures that have a native decoder, by transformers' `model_type`."""

from typing import Any

from seqserve.stages.generate.native import bart, t5
from seqserve.stages.generate.native.network import Network
from seqserve.stages.generate.native.weights import Weights

_MODULES: dict[str, Any] = {"bart": bart, "t5": t5}


def lacks(config: Any, dtype: str) -> str | None:
    """What the native engine would need for this model, if it cannot run it."""
    if config.model_type not in _MODULES:
        return f"the architecture {config.model_type}"
    reason: str | None = _MODULES[config.model_type].lacks(config, dtype)
    return reason


def build(model: Any, weights: Weights) -> Network:
    network: Network = _MODULES[model.config.model_type].build(model, weights)
    return network
