"""BART and its kin: mBART, Marian, Pegasus, M2M100 and NLLB."""

from typing import Any, NamedTuple

import numpy as np

from seqserve.stages.layers.lora import Projection
from seqserve.stages.layers.modules import CrossAttention, FeedForward, SelfAttention
from seqserve.stages.layers.network import Batch
from seqserve.stages.layers.weights import Weights
from seqserve.stages.ops.base import ACTIVATIONS, Array, Floats, Heads

EPSILON = 1e-5


class Form(NamedTuple):
    norm_first: bool  # before each part of a layer and after the last layer; else after each part
    norms_embedding: bool
    first_position: int


FORMS = {
    "bart": Form(False, True, 2),
    "m2m_100": Form(True, False, 2),
    "marian": Form(False, False, 0),
    "mbart": Form(True, True, 2),
    "pegasus": Form(True, False, 0),
}


class Layer:
    def __init__(self, weights: Weights, config: Any, layer: int, is_decoder: bool) -> None:
        self.norm_first = FORMS[config.model_type].norm_first
        own = weights / "self_attn"
        qkv = own.linear("q_proj", "k_proj", "v_proj")
        self.attention = SelfAttention(layer, qkv, own.output("out_proj"))
        self.attention_norm = weights.norm("self_attn_layer_norm", EPSILON)
        self.cross_attention = None
        if is_decoder:
            cross = weights / "encoder_attn"
            query = cross.linear("q_proj")
            self.cross_attention = CrossAttention(layer, query, cross.output("out_proj"))
            self.cross_norm = weights.norm("encoder_attn_layer_norm", EPSILON)
        self.feed_forward = FeedForward(
            weights.linear("fc1"), ACTIVATIONS[config.activation_function], weights.output("fc2")
        )
        self.feed_forward_norm = weights.norm("final_layer_norm", EPSILON)

    def __call__(self, x: Array, batch: Batch) -> Array:
        if self.norm_first:
            x = self.attention(self.attention_norm(x), x, batch)
            if self.cross_attention:
                x = self.cross_attention(self.cross_norm(x), x, batch)
            return self.feed_forward(self.feed_forward_norm(x), x, batch)
        x = self.attention_norm(self.attention(x, x, batch))
        if self.cross_attention:
            x = self.cross_norm(self.cross_attention(x, x, batch))
        return self.feed_forward_norm(self.feed_forward(x, x, batch))


class Stack:
    def __init__(self, weights: Weights, config: Any, is_decoder: bool) -> None:
        side = "decoder" if is_decoder else "encoder"
        weights = weights / side
        heads = getattr(config, f"{side}_attention_heads")
        size = config.d_model // heads
        self.heads = Heads(weights.shard.heads(heads), size, size**-0.5)
        self.tokens = weights.embedding("embed_tokens", config)
        self.scale = config.d_model**0.5 if config.scale_embedding else 1.0
        form = FORMS[config.model_type]
        is_stored = form.norms_embedding or "embed_positions.weight" in weights
        places = weights.tensor("embed_positions.weight") if is_stored else _sinusoids(config)
        self.places = weights.ops.array(places[form.first_position :])
        self.embedding_norm = self.final_norm = None
        if form.norms_embedding:
            self.embedding_norm = weights.norm("layernorm_embedding", EPSILON)
        if form.norm_first:
            self.final_norm = weights.norm("layer_norm", EPSILON)
        self.layers = [
            Layer(weights / f"layers.{layer}", config, layer, is_decoder)
            for layer in range(getattr(config, f"{side}_layers"))
        ]

    def embed(self, batch: Batch) -> Array:
        x = self.tokens.rows(batch.ids) * self.scale + self.places[batch.positions]
        return self.embedding_norm(x) if self.embedding_norm else x

    def finish(self, x: Array) -> Array:
        return self.final_norm(x) if self.final_norm else x


def cross_kv(weights: Weights, config: Any) -> list[Projection]:
    return [
        (weights / f"decoder.layers.{layer}.encoder_attn").linear("k_proj", "v_proj")
        for layer in range(config.decoder_layers)
    ]


def activation(config: Any) -> str:
    return str(config.activation_function)


def _sinusoids(config: Any) -> Floats:
    """Sines and then cosines. M2M100's have another slowest rate, and start after its padding."""
    half, places = config.d_model // 2, np.arange(config.max_position_embeddings + 2)
    if config.model_type == "m2m_100":
        rates = np.exp(np.arange(half, dtype=np.float32) * np.float32(-np.log(1e4) / (half - 1)))
        angles = np.outer((places + config.pad_token_id - 1).astype(np.float32), rates)
    else:
        angles = np.outer(places, 1e4 ** (-np.arange(half) / half))
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1, dtype=np.float32)
