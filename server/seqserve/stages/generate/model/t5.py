"""T5 1.0, T5 1.1, Flan-T5, mT5 and UMT5.

Tensors have the names that transformers gives them. Throughout, x is [tokens, d_model].
"""

from typing import Any

import numpy as np

from seqserve.stages.layers.lora import Projection
from seqserve.stages.layers.modules import CrossAttention, FeedForward, SelfAttention
from seqserve.stages.layers.network import Batch
from seqserve.stages.layers.weights import Weights
from seqserve.stages.ops.base import ACTIVATIONS, Array, Floats, Heads


class T5Block:
    """Self-attention, cross-attention in the decoder, and a feed-forward sublayer, all pre-norm."""

    def __init__(
        self, weights: Weights, config: Any, layer: int, position_bias: Array, is_decoder: bool
    ) -> None:
        epsilon = config.layer_norm_epsilon
        self_attn = weights / "0.SelfAttention"
        self.self_attention_norm = weights.norm("0.layer_norm", epsilon)
        self.self_attention = SelfAttention(
            layer,
            qkv=self_attn.linear("q", "k", "v"),
            out=self_attn.output_linear("o"),
            bias=position_bias,
        )
        self.cross_attention = None
        if is_decoder:
            cross_attn = weights / "1.EncDecAttention"
            self.cross_attention_norm = weights.norm("1.layer_norm", epsilon)
            self.cross_attention = CrossAttention(
                layer, query=cross_attn.linear("q"), out=cross_attn.output_linear("o")
            )
        last_sublayer = weights / (2 if is_decoder else 1)
        dense = last_sublayer / "DenseReluDense"
        up = dense.linear("wi_0" if config.is_gated_act else "wi")
        gate = dense.linear("wi_1") if config.is_gated_act else None
        self.feed_forward_norm = last_sublayer.norm("layer_norm", epsilon)
        self.feed_forward = FeedForward(
            up, ACTIVATIONS[config.dense_act_fn], down=dense.output_linear("wo"), gate=gate
        )

    def __call__(self, x: Array, batch: Batch) -> Array:
        # A sublayer takes its input, and then the residual to add to its result.
        x = self.self_attention(self.self_attention_norm(x), x, batch)
        if self.cross_attention:
            x = self.cross_attention(self.cross_attention_norm(x), x, batch)
        return self.feed_forward(self.feed_forward_norm(x), x, batch)


class T5Stack:
    """The encoder or the decoder, as a `Stack`."""

    def __init__(self, weights: Weights, config: Any, is_decoder: bool) -> None:
        weights = weights / ("decoder" if is_decoder else "encoder")
        self.heads = Heads(weights.shard.num_heads(config.num_heads), config.d_kv, scale=1.0)
        self.token_embeddings = weights.embedding("embed_tokens", config)
        self.layers = []
        for layer in range(config.num_decoder_layers if is_decoder else config.num_layers):
            block = weights / f"block.{layer}.layer"
            if layer == 0 or config.model_type == "umt5":  # otherwise all share the first's bias
                by_bucket = block.tensor("0.SelfAttention.relative_attention_bias.weight")
                by_offset = _bias_by_offset(by_bucket, config, is_decoder)
                position_bias = weights.ops.array(weights.shard.split(by_offset))
            self.layers.append(T5Block(block, config, layer, position_bias, is_decoder))
        # The scaling of the decoder's output is folded into the weight of its last norm.
        scale = config.d_model**-0.5 if is_decoder and _scales_decoder_output(config) else 1.0
        self.final_norm = weights.norm("final_layer_norm", config.layer_norm_epsilon, scale)

    def embed(self, batch: Batch) -> Array:
        return self.token_embeddings.rows(batch.ids)

    def finish(self, x: Array) -> Array:
        return self.final_norm(x)


def cross_kv_projections(weights: Weights, config: Any) -> list[Projection]:
    """Return each decoder layer's projection of the encoder's output to keys and values."""
    return [
        (weights / f"decoder.block.{layer}.layer.1.EncDecAttention").linear("k", "v")
        for layer in range(config.num_decoder_layers)
    ]


def _scales_decoder_output(config: Any) -> bool:
    default = config.tie_word_embeddings and config.model_type != "mt5"
    return bool(getattr(config, "scale_decoder_outputs", default))


def _bias_by_offset(by_bucket: Floats, config: Any, is_decoder: bool) -> Floats:
    """Unfold the relative position bias from [buckets, heads] to [heads, 2 * max_distance + 1].

    An offset is a key's position minus the query's. Near keys have a bucket each, and far keys
    share buckets that widen logarithmically up to `max_distance`.
    """
    max_distance = config.relative_attention_max_distance
    offsets = np.arange(-max_distance, max_distance + 1)
    if is_decoder:
        num_buckets = len(by_bucket)
        distances = np.maximum(-offsets, 0)
    else:  # the encoder looks both ways, with half of the buckets for each
        num_buckets = len(by_bucket) // 2
        distances = np.abs(offsets)
    num_exact = num_buckets // 2
    fraction = np.log(np.maximum(distances, num_exact) / num_exact) / np.log(
        max_distance / num_exact
    )
    # The 1e-9 keeps a distance that lies on the edge of a bucket from being rounded down.
    far_buckets = num_exact + (fraction * (num_buckets - num_exact) + 1e-9).astype(int)
    buckets = np.where(distances < num_exact, distances, np.minimum(far_buckets, num_buckets - 1))
    if not is_decoder:
        buckets[offsets > 0] += num_buckets
    return np.ascontiguousarray(by_bucket[buckets].T)
