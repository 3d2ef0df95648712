"""BART and the models that share its layers: mBART, Marian, Pegasus, M2M100 and NLLB.

Tensors have the names that transformers gives them. Throughout, x is [tokens, d_model].
"""

from typing import Any, NamedTuple

import numpy as np

from seqserve.stages.layers.lora import Projection
from seqserve.stages.layers.modules import CrossAttention, FeedForward, SelfAttention
from seqserve.stages.layers.network import Batch
from seqserve.stages.layers.weights import Weights
from seqserve.stages.ops.base import ACTIVATIONS, Array, Floats, Heads

NORM_EPSILON = 1e-5
MAX_TIMESCALE = 1e4  # of the sinusoidal position embeddings


class BartVariant(NamedTuple):
    """How one model type differs from the others."""

    is_pre_norm: bool  # norms come before each sublayer and after the last layer, not after each
    has_embedding_norm: bool
    position_offset: int  # the row of the position embeddings that the first token has


VARIANTS = {
    "bart": BartVariant(is_pre_norm=False, has_embedding_norm=True, position_offset=2),
    "m2m_100": BartVariant(is_pre_norm=True, has_embedding_norm=False, position_offset=2),
    "marian": BartVariant(is_pre_norm=False, has_embedding_norm=False, position_offset=0),
    "mbart": BartVariant(is_pre_norm=True, has_embedding_norm=True, position_offset=2),
    "pegasus": BartVariant(is_pre_norm=True, has_embedding_norm=False, position_offset=0),
}


class BartLayer:
    """Self-attention, cross-attention in the decoder, and a feed-forward sublayer."""

    def __init__(self, weights: Weights, config: Any, layer: int, is_decoder: bool) -> None:
        self.is_pre_norm = VARIANTS[config.model_type].is_pre_norm
        self_attn = weights / "self_attn"
        self.self_attention = SelfAttention(
            layer,
            qkv=self_attn.linear("q_proj", "k_proj", "v_proj"),
            out=self_attn.output_linear("out_proj"),
        )
        self.self_attention_norm = weights.norm("self_attn_layer_norm", NORM_EPSILON)
        self.cross_attention = None
        if is_decoder:
            cross_attn = weights / "encoder_attn"
            self.cross_attention = CrossAttention(
                layer, query=cross_attn.linear("q_proj"), out=cross_attn.output_linear("out_proj")
            )
            self.cross_attention_norm = weights.norm("encoder_attn_layer_norm", NORM_EPSILON)
        self.feed_forward = FeedForward(
            up=weights.linear("fc1"),
            activation=ACTIVATIONS[config.activation_function],
            down=weights.output_linear("fc2"),
        )
        self.feed_forward_norm = weights.norm("final_layer_norm", NORM_EPSILON)

    def __call__(self, x: Array, batch: Batch) -> Array:
        # A sublayer takes its input, and then the residual to add to its result.
        if self.is_pre_norm:
            x = self.self_attention(self.self_attention_norm(x), x, batch)
            if self.cross_attention:
                x = self.cross_attention(self.cross_attention_norm(x), x, batch)
            return self.feed_forward(self.feed_forward_norm(x), x, batch)
        x = self.self_attention_norm(self.self_attention(x, x, batch))
        if self.cross_attention:
            x = self.cross_attention_norm(self.cross_attention(x, x, batch))
        return self.feed_forward_norm(self.feed_forward(x, x, batch))


class BartStack:
    """The encoder or the decoder, as a `Stack`."""

    def __init__(self, weights: Weights, config: Any, is_decoder: bool) -> None:
        variant = VARIANTS[config.model_type]
        side = "decoder" if is_decoder else "encoder"
        weights = weights / side
        num_heads = getattr(config, f"{side}_attention_heads")
        head_dim = config.d_model // num_heads
        self.heads = Heads(weights.shard.num_heads(num_heads), head_dim, scale=head_dim**-0.5)

        self.token_embeddings = weights.embedding("embed_tokens", config)
        self.embedding_scale = config.d_model**0.5 if config.scale_embedding else 1.0
        # The variants with an embedding norm are those that learn their position embeddings.
        if variant.has_embedding_norm or "embed_positions.weight" in weights:
            positions = weights.tensor("embed_positions.weight")
        else:
            positions = _sinusoidal_positions(config)
        self.position_embeddings = weights.ops.array(positions[variant.position_offset :])

        self.embedding_norm = self.final_norm = None
        if variant.has_embedding_norm:
            self.embedding_norm = weights.norm("layernorm_embedding", NORM_EPSILON)
        if variant.is_pre_norm:
            self.final_norm = weights.norm("layer_norm", NORM_EPSILON)
        self.layers = [
            BartLayer(weights / f"layers.{layer}", config, layer, is_decoder)
            for layer in range(getattr(config, f"{side}_layers"))
        ]

    def embed(self, batch: Batch) -> Array:
        x = self.token_embeddings.rows(batch.ids) * self.embedding_scale
        x = x + self.position_embeddings[batch.positions]
        return self.embedding_norm(x) if self.embedding_norm else x

    def finish(self, x: Array) -> Array:
        return self.final_norm(x) if self.final_norm else x


def cross_kv_projections(weights: Weights, config: Any) -> list[Projection]:
    """Return each decoder layer's projection of the encoder's output to keys and values."""
    return [
        (weights / f"decoder.layers.{layer}.encoder_attn").linear("k_proj", "v_proj")
        for layer in range(config.decoder_layers)
    ]


def _sinusoidal_positions(config: Any) -> Floats:
    """Return [positions, d_model]. Each row has its sines first, and then its cosines."""
    half = config.d_model // 2
    positions = np.arange(config.max_position_embeddings + 2)  # enough for any `position_offset`
    if config.model_type == "m2m_100":
        # Its slowest frequency differs, and its positions start after the id of its padding.
        log_step = np.float32(-np.log(MAX_TIMESCALE) / (half - 1))
        frequencies = np.exp(np.arange(half, dtype=np.float32) * log_step)
        angles = np.outer((positions + config.pad_token_id - 1).astype(np.float32), frequencies)
    else:
        angles = np.outer(positions, MAX_TIMESCALE ** (-np.arange(half) / half))
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1, dtype=np.float32)
