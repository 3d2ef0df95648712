"""The architectures of the native engine, by transformers' `model_type`."""

from dataclasses import replace
from typing import Any

from seqserve.stages.generate.model import bart, t5
from seqserve.stages.layers.network import Network
from seqserve.stages.layers.weights import Weights
from seqserve.stages.ops.base import ACTIVATIONS

FAMILIES: dict[str, Any] = dict.fromkeys(bart.FORMS, bart) | {"mt5": t5, "t5": t5, "umt5": t5}


def lacks(config: Any, dtype: str) -> str | None:
    """What the native engine would need for this model, if it cannot run it."""
    if (family := FAMILIES.get(config.model_type)) is None:
        return f"the architecture {config.model_type}"
    if family is t5 and dtype == "float16":
        return "float16, in which T5 needs transformers' guards against overflow"
    activation = family.activation(config)
    return None if activation in ACTIVATIONS else f"the activation {activation}"


def head_counts(config: Any) -> list[int]:
    names = ("num_heads", "encoder_attention_heads", "decoder_attention_heads")
    return [getattr(config, name) for name in names if hasattr(config, name)]


def build(weights: Weights, config: Any) -> Network:
    family = FAMILIES[config.model_type]
    head, vocabulary = weights.head(config)  # the largest, while little else takes memory
    encoder = family.Stack(weights, config, is_decoder=False)
    decoder = family.Stack(weights, config, is_decoder=True)
    cross_kv = family.cross_kv(weights, config)
    return Network(weights.ops, encoder, cross_kv, decoder, head, vocabulary)


def int8_copy(network: Network, weights: Weights, config: Any) -> Network:
    """Its decoder's matrices in int8. The encoder and the embeddings are the network's own."""
    weights = replace(weights, quantise=True)
    decoder = FAMILIES[config.model_type].Stack(weights, config, is_decoder=True)
    return replace(network, decoder=decoder, head=weights.head(config)[0])
