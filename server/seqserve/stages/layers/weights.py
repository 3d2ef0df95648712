"""Turns a checkpoint's tensors into operators. What it builds never looks at the file again."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from seqserve.stages.layers.checkpoint import Checkpoint
from seqserve.stages.layers.lora import STACKED, Adapter, Factors, Projection, side_by_side
from seqserve.stages.layers.shard import Shard, Summed
from seqserve.stages.ops.base import Floats, Linear, Norm, Ops

_EMBEDDINGS: tuple[str, ...] = ("shared", "encoder.embed_tokens", "decoder.embed_tokens", "lm_head")


@dataclass(frozen=True)
class Weights:
    """Names are those of transformers' modules. A missing one is a KeyError."""

    checkpoint: Checkpoint
    ops: Ops
    quantise: bool = False
    adapters: dict[str, Adapter] = field(default_factory=dict)
    shard: Shard = Shard()  # noqa: RUF009, as it is a tuple
    stacks_adapters: bool = False  # for graphs, which cannot pick rows
    prefix: str = ""
    digests: dict[str, bytes] = field(default_factory=dict)  # of every tensor that was read
    _tables: dict[bytes, Linear] = field(default_factory=dict)

    def __truediv__(self, name: str | int) -> Self:
        return replace(self, prefix=f"{self.prefix}{name}.")

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.checkpoint

    def tensor(self, name: str) -> Floats:
        return self._read(self.prefix + name)

    def linear(self, *names: str) -> Projection:
        """Several modules become one, with their outputs side by side. Ranks share those out."""
        part = self.shard.part
        weights = [part(self.tensor(f"{name}.weight")) for name in names]
        biases = [part(self.tensor(f"{name}.bias")) for name in names if f"{name}.bias" in self]
        bias = np.concatenate(biases) if biases else None
        found = Projection(self.ops.linear(np.concatenate(weights), bias, self.quantise), self.ops)
        factors = {}
        for number, (name, adapter) in enumerate(self.adapters.items(), 1):
            if any(own := [adapter.get(self.prefix + module) for module in names]):
                parts = [one and Factors(one.down, part(one.up)) for one in own]
                factors[number] = side_by_side(parts, [*map(len, weights)])
                found.adapters[name] = self._lora(*factors[number])
        if factors and self.stacks_adapters:
            downs, ups = zip(*factors.values(), strict=True)
            found.adapters[STACKED] = self._lora(np.concatenate(downs), np.concatenate(ups, axis=1))
            found.owners = self.ops.array(np.repeat([*factors], [*map(len, downs)]))
        return found

    def output(self, name: str) -> Projection:
        """The module that follows a `linear`. Ranks share out its inputs."""
        shard = self.shard
        if shard.ranks == 1:
            return self.linear(name)
        bias = self.tensor(f"{name}.bias") if f"{name}.bias" in self and not shard.rank else None
        base = self.ops.linear(shard.part(self.tensor(f"{name}.weight"), 1), bias, self.quantise)
        own = {
            n: f for n, adapter in self.adapters.items() if (f := adapter.get(self.prefix + name))
        }
        loras = {n: self._lora(shard.part(down, 1), up) for n, (down, up) in own.items()}
        return Summed(base, self.ops, loras, shard=shard)

    def norm(self, name: str, epsilon: float, scale: float = 1.0) -> Norm:
        bias = self.tensor(f"{name}.bias") if f"{name}.bias" in self else None
        return self.ops.norm(self.tensor(f"{name}.weight") * np.float32(scale), bias, epsilon)

    def embedding(self, name: str, config: Any) -> Linear:
        """Equal tables are held once, so ask for the `head` first."""
        full = self._stored_as(self.prefix + name, config)
        if self.digests.get(full) not in self._tables:
            weight = self._read(full)
            if self.digests[full] not in self._tables:
                self._tables[self.digests[full]] = self.ops.linear(weight, None, self.quantise)
        return self._tables[self.digests[full]]

    def head(self, config: Any) -> tuple[Linear, int]:
        """The output projection, and the size of its vocabulary."""
        weight = self._read(full := self._stored_as("lm_head", config))
        bias = self._read("final_logits_bias")[0] if "final_logits_bias" in self else None
        head = self.ops.head(weight, bias, self.quantise)
        self._tables.setdefault(self.digests[full], head)
        return head, len(weight)

    def _lora(self, down: Floats, up: Floats) -> tuple[Linear, Linear]:
        return self.ops.linear(down, None, False), self.ops.linear(up, None, False)

    def _stored_as(self, name: str, config: Any) -> str:
        """A file may have a tied table under any one of its names."""
        tied = _EMBEDDINGS if name != "lm_head" or config.tie_word_embeddings else ()
        if not getattr(config, "share_encoder_decoder_embeddings", True):
            tied = () if name.startswith("encoder") else tied[2:]
        names = [f"{one}.weight" for one in (name, *tied)]
        return next((one for one in names if one in self.checkpoint), names[0])

    def _read(self, name: str) -> Floats:
        values = self.checkpoint[name]()
        if name not in self.digests:
            self.digests[name] = hashlib.sha1(values.data, usedforsecurity=False).digest()
        return values
