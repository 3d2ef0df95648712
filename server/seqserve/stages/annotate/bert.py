"""BERT, RoBERTa, DistilBERT and their kin, over the generator's operators."""

from collections.abc import Callable
from typing import Any

import numpy as np

from seqserve.stages.layers.checkpoint import Checkpoint
from seqserve.stages.layers.modules import FeedForward, SelfAttention
from seqserve.stages.layers.network import Batch
from seqserve.stages.layers.weights import Weights
from seqserve.stages.ops.base import ACTIVATIONS, Array, Heads, Ops

_LIKE_ROBERTA = ("roberta", "xlm-roberta", "camembert")  # positions start after the padding's id
FAMILIES = ("bert", "distilbert", "electra", *_LIKE_ROBERTA)
_AS_IN_BERT = {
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


def is_known(config: dict[str, Any]) -> bool:
    return (
        config["model_type"] in FAMILIES
        and _activation(config) in ACTIVATIONS
        and config.get("position_embedding_type", "absolute") == "absolute"
        and (config["model_type"] != "electra" or config["embedding_size"] == config["hidden_size"])
        and not config.get("is_decoder")
    )


def first_position(config: dict[str, Any]) -> int:
    return int(config["pad_token_id"]) + 1 if config["model_type"] in _LIKE_ROBERTA else 0


def weights_of(checkpoint: Checkpoint, ops: Ops) -> Weights:
    """By BERT's names, less the name of the model within its task."""

    def renamed(name: str) -> str:
        first, _, rest = name.partition(".")
        name = rest if first in FAMILIES else name
        for theirs, ours in _AS_IN_BERT.items():
            name = name.replace(theirs, ours)
        return name

    return Weights({renamed(name): tensor for name, tensor in checkpoint.items()}, ops)


class Layer:
    def __init__(self, weights: Weights, activation: int, epsilon: float) -> None:
        qkv = (weights / "attention.self").linear("query", "key", "value")
        self.attention = SelfAttention(0, qkv, weights.linear("attention.output.dense"))
        self.attention_norm = weights.norm("attention.output.LayerNorm", epsilon)
        up, down = weights.linear("intermediate.dense"), weights.linear("output.dense")
        self.feed_forward = FeedForward(up, activation, down)
        self.feed_forward_norm = weights.norm("output.LayerNorm", epsilon)

    def __call__(self, x: Array, batch: Batch) -> Array:
        x = self.attention_norm(self.attention(x, x, batch))
        return self.feed_forward_norm(self.feed_forward(x, x, batch))


class Encoder:
    def __init__(self, weights: Weights, config: dict[str, Any]) -> None:
        self.ops = ops = weights.ops
        table, epsilon = weights / "embeddings", config.get("layer_norm_eps", 1e-12)
        words = table.tensor("word_embeddings.weight")
        self.vocabulary, width = words.shape
        self.words = ops.linear(words, None, False)
        first = first_position(config)
        self.places = ops.array(table.tensor("position_embeddings.weight")[first:])
        kinds = "token_type_embeddings.weight"
        self.kinds = ops.array(table.tensor(kinds) if kinds in table else np.zeros((1, width), "f"))
        self.norm = table.norm("LayerNorm", epsilon)
        heads = config.get("num_attention_heads") or config["n_heads"]
        self.heads = Heads(heads, width // heads, (width // heads) ** -0.5)
        self.layers = [
            Layer(weights / f"encoder.layer.{layer}", ACTIVATIONS[_activation(config)], epsilon)
            for layer in range(config.get("num_hidden_layers") or config["n_layers"])
        ]

    def __call__(
        self, inputs: list[list[int]], progress: Callable[[], None], kinds: list[int] | None = None
    ) -> Array:
        """The inputs' tokens, end to end: [tokens, width]. `kinds` has their token types."""
        ops = self.ops
        ids = np.array([token for one in inputs for token in one], np.int32)
        positions = ops.array(np.concatenate([np.arange(len(one)) for one in inputs]))
        spans = np.array([(len(one), len(one)) for one in inputs], np.int32)
        batch = Batch(ops.array(ids), positions, ops.attention(self.heads, spans))
        types = self.kinds[0] if kinds is None else self.kinds[ops.array(np.array(kinds))]
        x = self.norm(self.words.rows(batch.ids) + types + self.places[positions])
        for layer in self.layers:
            x = layer(x, batch)
            progress()
        return x


def _activation(config: dict[str, Any]) -> str:
    return str(config.get("hidden_act") or config.get("activation"))
