"""Finds the native engine's implementation of a model, by transformers' `model_type`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from seqserve.stages.generate.model import bart, t5
from seqserve.stages.layers.lora import Projection
from seqserve.stages.layers.network import Network, Stack
from seqserve.stages.layers.weights import Weights
from seqserve.stages.ops.base import ACTIVATIONS


class _StackFactory(Protocol):
    def __call__(self, weights: Weights, config: Any, is_decoder: bool) -> Stack: ...


class Architecture(NamedTuple):
    """How to build the parts of one family of models."""

    stack: _StackFactory
    cross_kv_projections: Callable[[Weights, Any], list[Projection]]
    activation_key: str  # the config's key for the name of the feed-forward activation


_BART = Architecture(bart.BartStack, bart.cross_kv_projections, "activation_function")
_T5 = Architecture(t5.T5Stack, t5.cross_kv_projections, "dense_act_fn")
ARCHITECTURES = dict.fromkeys(bart.VARIANTS, _BART) | dict.fromkeys(("mt5", "t5", "umt5"), _T5)


def missing_feature(config: Any, dtype: str) -> str | None:
    """Return what the native engine lacks for this model, or None if it can run it."""
    architecture = ARCHITECTURES.get(config.model_type)
    if architecture is None:
        return f"the architecture {config.model_type}"
    if architecture is _T5 and dtype == "float16":
        return "float16, in which T5 needs transformers' guards against overflow"
    activation = str(getattr(config, architecture.activation_key))
    return None if activation in ACTIVATIONS else f"the activation {activation}"


def head_counts(config: Any) -> list[int]:
    """Return the number of attention heads, or the encoder's and the decoder's if it has both."""
    keys = ("num_heads", "encoder_attention_heads", "decoder_attention_heads")
    return [getattr(config, key) for key in keys if hasattr(config, key)]


def build_network(weights: Weights, config: Any) -> Network:
    """Read a model's weights into a network. Raise KeyError if a tensor is missing."""
    architecture = ARCHITECTURES[config.model_type]
    # The head is the largest tensor, so it is read while little else takes memory.
    head, vocabulary = weights.head(config)
    encoder = architecture.stack(weights, config, is_decoder=False)
    decoder = architecture.stack(weights, config, is_decoder=True)
    cross_kv = architecture.cross_kv_projections(weights, config)
    return Network(weights.ops, encoder, cross_kv, decoder, head, vocabulary)


def int8_copy(network: Network, weights: Weights, config: Any) -> Network:
    """Return a network whose decoder and head are int8. It shares the encoder and embeddings."""
    weights = replace(weights, quantise=True)
    decoder = ARCHITECTURES[config.model_type].stack(weights, config, is_decoder=True)
    head, _ = weights.head(config)
    return replace(network, decoder=decoder, head=head)
