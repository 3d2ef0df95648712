"""T5 1.0, T5 1.1, Flan-T5, mT5 and UMT5."""

from typing import Any

import numpy as np

from seqserve.stages.layers.lora import Projection
from seqserve.stages.layers.modules import CrossAttention, FeedForward, SelfAttention
from seqserve.stages.layers.network import Batch
from seqserve.stages.layers.weights import Weights
from seqserve.stages.ops.base import ACTIVATIONS, Array, Floats, Heads


class Block:
    def __init__(self, weights: Weights, config: Any, layer: int, bias: Array, is_decoder: bool):
        epsilon = config.layer_norm_epsilon
        own = weights / "0.SelfAttention"
        self.attention_norm = weights.norm("0.layer_norm", epsilon)
        self.attention = SelfAttention(layer, own.linear("q", "k", "v"), own.output("o"), bias)
        self.cross_attention = None
        if is_decoder:
            cross = weights / "1.EncDecAttention"
            self.cross_norm = weights.norm("1.layer_norm", epsilon)
            self.cross_attention = CrossAttention(layer, cross.linear("q"), cross.output("o"))
        last = weights / (2 if is_decoder else 1)
        dense = last / "DenseReluDense"
        up = dense.linear("wi_0" if config.is_gated_act else "wi")
        gate = dense.linear("wi_1") if config.is_gated_act else None
        self.feed_forward_norm = last.norm("layer_norm", epsilon)
        self.feed_forward = FeedForward(
            up, ACTIVATIONS[config.dense_act_fn], dense.output("wo"), gate
        )

    def __call__(self, x: Array, batch: Batch) -> Array:
        x = self.attention(self.attention_norm(x), x, batch)
        if self.cross_attention:
            x = self.cross_attention(self.cross_norm(x), x, batch)
        return self.feed_forward(self.feed_forward_norm(x), x, batch)


class Stack:
    def __init__(self, weights: Weights, config: Any, is_decoder: bool) -> None:
        weights = weights / ("decoder" if is_decoder else "encoder")
        self.heads = Heads(weights.shard.heads(config.num_heads), config.d_kv, 1.0)
        self.tokens = weights.embedding("embed_tokens", config)
        self.layers = []
        for layer in range(config.num_decoder_layers if is_decoder else config.num_layers):
            block = weights / f"block.{layer}.layer"
            if layer == 0 or config.model_type == "umt5":  # elsewhere the layers share the first's
                by_bucket = block.tensor("0.SelfAttention.relative_attention_bias.weight")
                bias = weights.ops.array(
                    weights.shard.part(_by_offset(by_bucket, config, is_decoder))
                )
            self.layers.append(Block(block, config, layer, bias, is_decoder))
        usually = config.tie_word_embeddings and config.model_type != "mt5"
        scales = is_decoder and getattr(config, "scale_decoder_outputs", usually)
        scale = config.d_model**-0.5 if scales else 1.0
        self.norm = weights.norm("final_layer_norm", config.layer_norm_epsilon, scale)

    def embed(self, batch: Batch) -> Array:
        return self.tokens.rows(batch.ids)

    def finish(self, x: Array) -> Array:
        return self.norm(x)


def cross_kv(weights: Weights, config: Any) -> list[Projection]:
    return [
        (weights / f"decoder.block.{layer}.layer.1.EncDecAttention").linear("k", "v")
        for layer in range(config.num_decoder_layers)
    ]


def activation(config: Any) -> str:
    return str(config.dense_act_fn)


def _by_offset(by_bucket: Floats, config: Any, is_decoder: bool) -> Floats:
    """Near keys have a bucket each, and far ones share buckets that widen up to the reach."""
    reach = config.relative_attention_max_distance
    offsets = np.arange(-reach, reach + 1)
    buckets = len(by_bucket) if is_decoder else len(by_bucket) // 2  # the encoder looks both ways
    distances = np.maximum(-offsets, 0) if is_decoder else np.abs(offsets)
    near = buckets // 2
    share = np.log(np.maximum(distances, near) / near) / np.log(reach / near)
    far = np.minimum(near + (share * (buckets - near) + 1e-9).astype(int), buckets - 1)
    found = np.where(distances < near, distances, far)
    return np.ascontiguousarray(
        by_bucket[found if is_decoder else found + buckets * (offsets > 0)].T
    )
