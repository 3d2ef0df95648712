"""Turns a checkpoint's tensors into operators, which pack, quantise or move them for a device.

What is built here never reads the checkpoint's file again.
"""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from seqserve.stages.layers import lora
from seqserve.stages.layers.checkpoint import Checkpoint
from seqserve.stages.layers.lora import STACKED, Adapter, LoraFactors, Projection
from seqserve.stages.layers.shard import RowParallelProjection, Shard
from seqserve.stages.ops.base import Floats, Linear, Norm, Ops

# The modules that can share one embedding table.
_DECODER_TABLES = ("decoder.embed_tokens", "lm_head")
_ALL_TABLES = ("shared", "encoder.embed_tokens", *_DECODER_TABLES)


@dataclass(frozen=True)
class Weights:
    """A checkpoint, seen from one of its modules. `weights / "encoder"` goes down to a submodule.

    Names are those of transformers' modules. A missing tensor raises KeyError.
    """

    checkpoint: Checkpoint
    ops: Ops
    quantise: bool = False
    adapters: dict[str, Adapter] = field(default_factory=dict)
    shard: Shard = Shard()  # noqa: RUF009, as it is a tuple
    stacks_adapters: bool = False  # for CUDA graphs, which cannot pick rows
    prefix: str = ""
    # Every view of the checkpoint shares these two.
    digests: dict[str, bytes] = field(default_factory=dict)  # of each tensor that has been read
    _tables: dict[bytes, Linear] = field(default_factory=dict)  # embedding tables, by digest

    def __truediv__(self, name: str | int) -> Self:
        return replace(self, prefix=f"{self.prefix}{name}.")

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.checkpoint

    def tensor(self, name: str) -> Floats:
        """Return a tensor as it is stored, in float32 on the host."""
        return self._read(self.prefix + name)

    def linear(self, *names: str) -> Projection:
        """Fuse these modules into one projection, with their outputs side by side.

        In tensor parallelism, each rank takes its share of every module's outputs.
        """
        split = self.shard.split
        weights = [split(self.tensor(f"{name}.weight")) for name in names]  # [outputs, inputs]
        biases = [split(self.tensor(f"{name}.bias")) for name in names if f"{name}.bias" in self]
        bias = np.concatenate(biases) if biases else None
        fused = np.concatenate(weights) if len(weights) > 1 else np.ascontiguousarray(weights[0])
        base = self.ops.linear(fused, bias, self.quantise)
        projection = Projection(base, self.ops)
        self._add_fused_adapters(projection, names, [len(weight) for weight in weights])
        return projection

    def output_linear(self, name: str) -> Projection:
        """Return the projection that ends a sublayer, of which each rank takes some inputs."""
        shard = self.shard
        if shard.world_size == 1:
            return self.linear(name)
        bias = self._bias(name) if shard.rank == 0 else None
        weight = shard.split(self.tensor(f"{name}.weight"), axis=1)
        base = self.ops.linear(weight, bias, self.quantise)
        projection = RowParallelProjection(base, self.ops, shard=shard)
        for adapter_name, adapter in self.adapters.items():
            if factors := adapter.get(self.prefix + name):
                down = shard.split(factors.down, axis=1)
                projection.adapters[adapter_name] = self._lora_linears(down, factors.up)
        return projection

    def norm(self, name: str, epsilon: float, scale: float = 1.0) -> Norm:
        """Return a layer norm, or with no bias an RMS norm. `scale` multiplies its weight."""
        bias = self._bias(name)
        return self.ops.norm(self.tensor(f"{name}.weight") * np.float32(scale), bias, epsilon)

    def embedding(self, name: str, config: Any) -> Linear:
        """Return an embedding table. Equal tables are held once, so ask for the `head` first."""
        stored_name = self._stored_name(self.prefix + name, config)
        if self.digests.get(stored_name) not in self._tables:
            weight = self._read(stored_name)  # only now is its digest sure to be known
            digest = self.digests[stored_name]
            if digest not in self._tables:
                self._tables[digest] = self.ops.linear(weight, None, self.quantise)
        return self._tables[self.digests[stored_name]]

    def head(self, config: Any) -> tuple[Linear, int]:
        """Return the projection to logits, and the size of its vocabulary."""
        stored_name = self._stored_name("lm_head", config)
        weight = self._read(stored_name)  # [vocabulary, width]
        bias = self._read("final_logits_bias")[0] if "final_logits_bias" in self else None
        head = self.ops.head(weight, bias, self.quantise)
        self._tables.setdefault(self.digests[stored_name], head)
        return head, len(weight)

    def _add_fused_adapters(
        self, projection: Projection, names: tuple[str, ...], output_sizes: list[int]
    ) -> None:
        """Give a projection from `linear` the adapters that change any of its modules."""
        fused_by_number: dict[int, LoraFactors] = {}
        for number, (adapter_name, adapter) in enumerate(self.adapters.items(), 1):
            module_factors = [self._split_outputs(adapter, name) for name in names]
            if any(module_factors):
                fused = fused_by_number[number] = lora.fuse(module_factors, output_sizes)
                projection.adapters[adapter_name] = self._lora_linears(fused.down, fused.up)
        if fused_by_number and self.stacks_adapters:
            downs = [fused.down for fused in fused_by_number.values()]
            ups = [fused.up for fused in fused_by_number.values()]
            projection.adapters[STACKED] = self._lora_linears(
                np.concatenate(downs), np.concatenate(ups, axis=1)
            )
            numbers = np.repeat(list(fused_by_number), [len(down) for down in downs])
            projection.stacked_numbers = self.ops.array(numbers)

    def _split_outputs(self, adapter: Adapter, name: str) -> LoraFactors | None:
        """Return an adapter's factors for this rank's outputs of a module, if it has any."""
        factors = adapter.get(self.prefix + name)
        return LoraFactors(factors.down, self.shard.split(factors.up)) if factors else None

    def _lora_linears(self, down: Floats, up: Floats) -> tuple[Linear, Linear]:
        return (
            self.ops.linear(down, None, quantise=False),
            self.ops.linear(up, None, quantise=False),
        )

    def _bias(self, name: str) -> Floats | None:
        return self.tensor(f"{name}.bias") if f"{name}.bias" in self else None

    def _stored_name(self, module: str, config: Any) -> str:
        """Return the name of a module's table. A file may have a tied table under any name."""
        tied_modules: tuple[str, ...]
        if module == "lm_head" and not config.tie_word_embeddings:
            tied_modules = ()
        elif getattr(config, "share_encoder_decoder_embeddings", True):
            tied_modules = _ALL_TABLES
        elif module.startswith("encoder"):
            tied_modules = ()
        else:
            tied_modules = _DECODER_TABLES
        for candidate in (module, *tied_modules):
            if f"{candidate}.weight" in self.checkpoint:
                return f"{candidate}.weight"
        return f"{module}.weight"  # reading it will raise the KeyError

    def _read(self, full_name: str) -> Floats:
        values = self.checkpoint[full_name]()
        if full_name not in self.digests:
            self.digests[full_name] = hashlib.sha1(values.data, usedforsecurity=False).digest()
        return values
