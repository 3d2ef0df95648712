"""BART, from transformers' modules."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from seqserve.stages.generate.native.linear import ACTIVATIONS
from seqserve.stages.generate.native.network import Layer, Network, Norm, Stack, Sublayer
from seqserve.stages.generate.native.weights import Weights


def lacks(config: Any, dtype: str) -> str | None:
    activation = config.activation_function
    return None if activation in ACTIVATIONS else f"the activation {activation}"


def build(model: Any, weights: Weights) -> Network:
    config = model.config
    encoder = _stack(model.get_encoder(), config, config.encoder_attention_heads, weights)
    decoder = _stack(model.get_decoder(), config, config.decoder_attention_heads, weights)
    head = SimpleNamespace(weight=model.lm_head.weight, bias=model.final_logits_bias[0])
    return weights.network(encoder, decoder, head)


def _stack(stack: Any, config: Any, heads: int, weights: Weights) -> Stack:
    table = weights.table(stack.embed_tokens)
    places = weights.table(stack.embed_positions)[stack.embed_positions.offset :]
    scale = config.d_model**0.5 if config.scale_embedding else 1.0
    norm = _norm(stack.layernorm_embedding, weights)

    def embed(ids: Tensor, positions: Tensor) -> Tensor:
        return norm(places.index_select(0, positions).add_(table.index_select(0, ids), alpha=scale))

    size = config.d_model // heads
    layers = [_layer(layer, config, weights) for layer in stack.layers]
    return Stack(embed, layers, heads, size, size**-0.5)


def _layer(source: Any, config: Any, weights: Weights) -> Layer:
    def sublayer(norm: Any, into: list[Any], out: Any, activation: str | None = None) -> Sublayer:
        first = weights.linear(*into, activation=activation)
        return Sublayer(_norm(norm, weights), first, weights.linear(out), False)

    own = source.self_attn
    layer = Layer(
        sublayer(source.self_attn_layer_norm, [own.q_proj, own.k_proj, own.v_proj], own.out_proj),
        sublayer(source.final_layer_norm, [source.fc1], source.fc2, config.activation_function),
    )
    if cross := getattr(source, "encoder_attn", None):
        norm = source.encoder_attn_layer_norm
        layer.cross_attention = sublayer(norm, [cross.q_proj], cross.out_proj)
        layer.cross_keys = weights.linear(cross.k_proj, cross.v_proj)
    return layer


def _norm(module: Any, weights: Weights) -> Norm:
    weight, bias, epsilon = weights.copy(module.weight), weights.copy(module.bias), module.eps
    shape = weight.shape
    return lambda x: torch.layer_norm(x, shape, weight, bias, epsilon)
