"""Runs BERT, RoBERTa, DistilBERT and similar encoders on the same operators as the generator.

A batch has no padding: its inputs lie end to end in one array of [tokens, width].
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from seqserve.stages.layers.checkpoint import Checkpoint
from seqserve.stages.layers.modules import FeedForward, SelfAttention
from seqserve.stages.layers.network import Batch
from seqserve.stages.layers.weights import Weights
from seqserve.stages.ops.base import ACTIVATIONS, Array, Heads, Ops

_ROBERTA_FAMILIES = ("roberta", "xlm-roberta", "camembert")
FAMILIES = ("bert", "distilbert", "electra", *_ROBERTA_FAMILIES)  # values of `model_type`
# Pieces of the tensor names of early checkpoints and of DistilBERT, with BERT's name for each.
_BERT_NAMES = {
    "LayerNorm.gamma": "LayerNorm.weight",
    "LayerNorm.beta": "LayerNorm.bias",
    "transformer.layer": "encoder.layer",
    "q_lin": "self.query",
    "k_lin": "self.key",
    "v_lin": "self.value",
    "out_lin": "output.dense",
    "sa_layer_norm": "attention.output.LayerNorm",
    "ffn.lin1": "intermediate.dense",
    "ffn.lin2": "output.dense",
    "output_layer_norm": "output.LayerNorm",
}


def is_supported(config: dict[str, Any]) -> bool:
    """Return whether `BertEncoder` can run the model that has this `config.json`."""
    return (
        config["model_type"] in FAMILIES
        and _activation_name(config) in ACTIVATIONS
        and config.get("position_embedding_type", "absolute") == "absolute"
        and (config["model_type"] != "electra" or config["embedding_size"] == config["hidden_size"])
        and not config.get("is_decoder")
    )


def first_position(config: dict[str, Any]) -> int:
    """Return the position id of an input's first token. RoBERTa's come after the padding's id."""
    if config["model_type"] in _ROBERTA_FAMILIES:
        return int(config["pad_token_id"]) + 1
    return 0


def load_weights(checkpoint: Checkpoint, ops: Ops, quantise: bool = False) -> Weights:
    """Return the checkpoint's tensors under BERT's names, with no prefix such as `roberta.`."""
    return Weights({_bert_name(name): tensor for name, tensor in checkpoint.items()}, ops, quantise)


def digest(weights: Weights) -> bytes:
    """Return bytes that identify every tensor that has been read so far, for a checksum."""
    return b"".join(weights.digests.values())


class BertLayer:
    """Self-attention and a feed-forward block, each with a residual and then a layer norm."""

    def __init__(self, weights: Weights, activation: int, epsilon: float) -> None:
        qkv = (weights / "attention.self").linear("query", "key", "value")
        self.attention = SelfAttention(0, qkv, weights.linear("attention.output.dense"))
        self.attention_norm = weights.norm("attention.output.LayerNorm", epsilon)
        up = weights.linear("intermediate.dense")
        down = weights.linear("output.dense")
        self.feed_forward = FeedForward(up, activation, down)
        self.feed_forward_norm = weights.norm("output.LayerNorm", epsilon)

    def __call__(self, x: Array, batch: Batch) -> Array:
        # x is [tokens, width]. A block takes it twice: as its input, and as its residual.
        x = self.attention_norm(self.attention(x, x, batch))
        return self.feed_forward_norm(self.feed_forward(x, x, batch))


class BertEncoder:
    """BERT's embeddings and layers, with no pooler or head."""

    def __init__(self, weights: Weights, config: dict[str, Any]) -> None:
        self.ops = ops = weights.ops
        epsilon = config.get("layer_norm_eps", 1e-12)

        embeddings = weights / "embeddings"
        word_table = embeddings.tensor("word_embeddings.weight")
        self.vocab_size, width = word_table.shape
        self.word_embeddings = ops.linear(word_table, None, False)  # no bias, and not quantised
        position_table = embeddings.tensor("position_embeddings.weight")
        self.position_embeddings = ops.array(position_table[first_position(config) :])
        if "token_type_embeddings.weight" in embeddings:
            type_table = embeddings.tensor("token_type_embeddings.weight")
        else:  # DistilBERT
            type_table = np.zeros((1, width), np.float32)
        self.token_type_embeddings = ops.array(type_table)
        self.embedding_norm = embeddings.norm("LayerNorm", epsilon)

        # The second name of each pair is DistilBERT's.
        head_count = config.get("num_attention_heads") or config["n_heads"]
        layer_count = config.get("num_hidden_layers") or config["n_layers"]
        head_width = width // head_count
        self.heads = Heads(head_count, head_width, head_width**-0.5)
        activation = ACTIVATIONS[_activation_name(config)]
        self.layers = [
            BertLayer(weights / f"encoder.layer.{number}", activation, epsilon)
            for number in range(layer_count)
        ]

    def __call__(
        self,
        inputs: list[list[int]],
        progress: Callable[[], None],
        token_types: list[int] | None = None,
    ) -> Array:
        """Return the hidden states of all the inputs' tokens, end to end: [tokens, width].

        `token_types` also lie end to end, and are all 0 by default. `progress` is called after
        each layer.
        """
        ops = self.ops
        all_ids = np.array([token for ids in inputs for token in ids], np.int32)
        positions = ops.array(np.concatenate([np.arange(len(ids)) for ids in inputs]))
        # Each input's numbers of queries and of keys. It attends only to itself.
        lengths = np.array([(len(ids), len(ids)) for ids in inputs], np.int32)
        batch = Batch(ops.array(all_ids), positions, ops.attention(self.heads, lengths))
        if token_types is None:
            type_vectors = self.token_type_embeddings[0]
        else:
            type_vectors = self.token_type_embeddings[ops.array(np.array(token_types))]
        x = self.embedding_norm(
            self.word_embeddings.rows(batch.ids)
            + type_vectors
            + self.position_embeddings[positions]
        )
        for layer in self.layers:
            x = layer(x, batch)
            progress()
        return x


def _bert_name(name: str) -> str:
    prefix, _, rest = name.partition(".")
    if prefix in FAMILIES:
        name = rest
    for piece, bert_piece in _BERT_NAMES.items():
        name = name.replace(piece, bert_piece)
    return name


def _activation_name(config: dict[str, Any]) -> str:
    return str(config.get("hidden_act") or config.get("activation"))
