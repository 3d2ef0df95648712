"""T5 1.0, T5 1.1 and Flan-T5, from transformers' modules."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from seqserve.stages.generate.native.linear import ACTIVATIONS
from seqserve.stages.generate.native.network import Layer, Network, Norm, Stack, Sublayer, unchanged
from seqserve.stages.generate.native.weights import Weights


def lacks(config: Any, dtype: str) -> str | None:
    if dtype == "float16":
        return "float16, in which T5 needs transformers' guards against overflow"
    return None if config.dense_act_fn in ACTIVATIONS else f"the activation {config.dense_act_fn}"


def build(model: Any, weights: Weights) -> Network:
    config = model.config
    scales = getattr(config, "scale_decoder_outputs", config.tie_word_embeddings)
    encoder = _stack(model.encoder, config, weights, 1.0)
    decoder = _stack(model.decoder, config, weights, config.d_model**-0.5 if scales else 1.0)
    return weights.network(encoder, decoder, model.lm_head)


def _stack(stack: Any, config: Any, weights: Weights, output_scale: float) -> Stack:
    table = weights.table(stack.embed_tokens)
    return Stack(
        embed=lambda ids, _: table.index_select(0, ids),
        layers=[_layer(block.layer, config, weights) for block in stack.block],
        heads=config.num_heads,
        head_size=config.d_kv,
        scale=1.0,
        gate=_gate(config) if config.is_gated_act else unchanged,
        finish=_norm(stack.final_layer_norm, weights, output_scale),
        bias_by_offset=weights.copy(_bias_by_offset(stack.block[0].layer[0].SelfAttention)),
    )


def _layer(parts: Any, config: Any, weights: Weights) -> Layer:
    def sublayer(part: Any, into: list[Any], out: Any, activation: str | None = None) -> Sublayer:
        first = weights.linear(*into, activation=activation)
        return Sublayer(_norm(part.layer_norm, weights), first, weights.linear(out), True)

    own, dense = parts[0].SelfAttention, parts[-1].DenseReluDense
    if config.is_gated_act:
        feed_forward = sublayer(parts[-1], [dense.wi_0, dense.wi_1], dense.wo)
    else:
        feed_forward = sublayer(parts[-1], [dense.wi], dense.wo, config.dense_act_fn)
    layer = Layer(sublayer(parts[0], [own.q, own.k, own.v], own.o), feed_forward)
    if cross := getattr(parts[1], "EncDecAttention", None):
        layer.cross_attention = sublayer(parts[1], [cross.q], cross.o)
        layer.cross_keys = weights.linear(cross.k, cross.v)
    return layer


def _norm(module: Any, weights: Weights, scale: float = 1.0) -> Norm:
    weight, epsilon = weights.copy(module.weight * scale), module.variance_epsilon
    return lambda x: functional.rms_norm(x, weight.shape, weight, epsilon)


def _gate(config: Any) -> Callable[[Tensor], Tensor]:
    activate, size = ACTIVATIONS[config.dense_act_fn][0], config.d_ff
    return lambda x: activate(x[:, :size]) * x[:, size:]


def _bias_by_offset(attention: Any) -> Tensor:
    """Past its greatest distance, T5's bias no longer changes."""
    reach = attention.relative_attention_max_distance
    buckets = attention._relative_position_bucket(
        torch.arange(-reach, reach + 1),
        bidirectional=not attention.is_decoder,
        num_buckets=attention.relative_attention_num_buckets,
        max_distance=reach,
    )
    bias: Tensor = attention.relative_attention_bias.weight[buckets].T.contiguous()
    return bias
