"""Builds the native engine's networks for a CPU.

That is done once, in the template, so that every worker shares the packed weights.
"""

import os
import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from seqserve.contract.devices import is_cpu, ranks
from seqserve.contract.errors import StartError
from seqserve.contract.generation import GeneratorConfig
from seqserve.contract.messages import THREAD_VARIABLES
from seqserve.stages.generate.model import architectures
from seqserve.stages.generate.native.model_runner import ModelRunner
from seqserve.stages.generate.source import ModelSource
from seqserve.stages.layers.network import Network
from seqserve.stages.layers.shard import Shard
from seqserve.stages.layers.weights import Weights
from seqserve.stages.ops import kernel_ops
from seqserve.stages.ops.base import Ops


class CpuNetworks:
    """A network for each rank of each size of CPU group, and the int8 copy that drafts."""

    def __init__(
        self, source: ModelSource, config: GeneratorConfig, dtype: str, kernels: Any
    ) -> None:
        """`kernels` are the compiled ones, or None to run on torch's operators.

        Raises ValueError if the checkpoint does not match the model's config.
        """
        self._kernels = kernels
        self._num_blocks = config["max_batch_tokens"]
        weights = Weights(
            source.checkpoint,
            _cpu_ops(kernels, dtype),
            quantise=dtype == "int8",
            adapters=source.adapters,
        )
        group_sizes = {len(ranks(device)) for device in config["devices"] if is_cpu(device)} or {1}
        self._networks: dict[tuple[int, int], Network] = {}  # by rank and the size of its group
        for group_size in group_sizes:
            for rank in range(group_size):
                rank_weights = replace(weights, shard=shard_for(rank, group_size))
                network = architectures.build_network(rank_weights, source.config)
                if network.vocabulary != source.description.output_vocabulary:
                    raise ValueError("the embedding table is not of the config's size")
                self._networks[rank, group_size] = network

        self.int8_copy: Network | None = None
        can_draft = kernels and dtype != "int8" and 1 in group_sizes
        if can_draft and _wants_int8_drafts(source, config):
            self.int8_copy = architectures.int8_copy(self._networks[0, 1], weights, source.config)
        self.checksum = zlib.crc32(b"".join(weights.digests.values()))

    def start_runner(self, rank: int, group_size: int, progress: Callable[[], None]) -> ModelRunner:
        """Return a rank's runner, with a KV cache of its own. Call this in the rank's process."""
        if self._kernels:
            kernel_ops.compiled.set_threads(int(os.environ.get(THREAD_VARIABLES[0], 1)))
        return ModelRunner(self._networks[rank, group_size], self._num_blocks, progress)


def shard_for(rank: int, group_size: int) -> Shard:
    """Return a rank's shard. Only a group of several devices needs torch."""
    if group_size == 1:
        return Shard()
    from seqserve.stages.generate.native.tensor_parallel import all_reduce

    return Shard(rank, group_size, all_reduce)


def _wants_int8_drafts(source: ModelSource, config: GeneratorConfig) -> bool:
    if not config["drafts"]:
        return False
    if config["int8_drafts"] is not None:
        return config["int8_drafts"]
    default_beams = source.description.generation.get("num_beams") or 1
    return bool(default_beams == 1)  # beams take no drafts


def _cpu_ops(kernels: Any, dtype: str) -> Ops:
    if kernels:
        return kernel_ops.KernelOps(kernels, dtype)
    from seqserve.stages.ops.torch_ops import HAS_INT8, TorchOps

    if dtype == "int8" and not HAS_INT8:
        raise StartError("int8 needs the compiled kernels, or an x86 CPU")
    return TorchOps("cpu", dtype)
