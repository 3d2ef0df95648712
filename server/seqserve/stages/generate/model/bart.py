"""BART."""

from typing import Any

from seqserve.stages.generate.model.modules import CrossAttention, FeedForward, SelfAttention
from seqserve.stages.generate.model.network import Batch
from seqserve.stages.generate.model.weights import Weights
from seqserve.stages.generate.ops.base import ACTIVATIONS, Array, Heads, Linear

EPSILON = 1e-5
FIRST_POSITION = 2


class Layer:
    def __init__(self, weights: Weights, config: Any, layer: int, is_decoder: bool) -> None:
        own = weights / "self_attn"
        qkv = own.linear("q_proj", "k_proj", "v_proj")
        self.attention = SelfAttention(layer, qkv, own.linear("out_proj"))
        self.attention_norm = weights.norm("self_attn_layer_norm", EPSILON)
        self.cross_attention = None
        if is_decoder:
            cross = weights / "encoder_attn"
            query = cross.linear("q_proj")
            self.cross_attention = CrossAttention(layer, query, cross.linear("out_proj"))
            self.cross_norm = weights.norm("encoder_attn_layer_norm", EPSILON)
        self.feed_forward = FeedForward(
            weights.linear("fc1"), ACTIVATIONS[config.activation_function], weights.linear("fc2")
        )
        self.feed_forward_norm = weights.norm("final_layer_norm", EPSILON)

    def __call__(self, x: Array, batch: Batch) -> Array:
        x = self.attention_norm(self.attention(x, x, batch))
        if self.cross_attention:
            x = self.cross_norm(self.cross_attention(x, x, batch))
        return self.feed_forward_norm(self.feed_forward(x, x, batch))


class Stack:
    def __init__(self, weights: Weights, config: Any, is_decoder: bool) -> None:
        side = "decoder" if is_decoder else "encoder"
        weights = weights / side
        heads = getattr(config, f"{side}_attention_heads")
        self.heads = Heads(heads, config.d_model // heads, (config.d_model // heads) ** -0.5)
        self.tokens = weights.embedding("embed_tokens", config)
        self.scale = config.d_model**0.5 if config.scale_embedding else 1.0
        places = weights.tensor("embed_positions.weight")[FIRST_POSITION:]
        self.places = weights.ops.array(places)
        self.embedding_norm = weights.norm("layernorm_embedding", EPSILON)
        self.layers = [
            Layer(weights / f"layers.{layer}", config, layer, is_decoder)
            for layer in range(getattr(config, f"{side}_layers"))
        ]

    def embed(self, batch: Batch) -> Array:
        x = self.tokens.rows(batch.ids) * self.scale + self.places[batch.positions]
        return self.embedding_norm(x)

    def finish(self, x: Array) -> Array:
        return x


def source_keys(weights: Weights, config: Any) -> list[Linear]:
    return [
        (weights / f"decoder.layers.{layer}.encoder_attn").linear("k_proj", "v_proj")
        for layer in range(config.decoder_layers)
    ]


def activation(config: Any) -> str:
    return str(config.activation_function)
