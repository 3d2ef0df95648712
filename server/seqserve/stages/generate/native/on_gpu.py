"""Starts the native engine on a GPU, in a worker.

The worker tests the Triton kernels, moves the weights, sizes the KV cache and captures the CUDA
graphs. If the kernels or the graphs fail, it runs without them and says why in its report.
"""

import gc
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import torch

from seqserve.contract.devices import CUDA_CONTEXT_BYTES
from seqserve.contract.errors import one_line
from seqserve.contract.generation import GenerateJob, GeneratorConfig
from seqserve.contract.parameters import Decoding
from seqserve.stages.generate.model import architectures
from seqserve.stages.generate.native.batching import SequenceInput
from seqserve.stages.generate.native.kv_cache import NULL_BLOCK, block_bytes
from seqserve.stages.generate.native.model_runner import ModelRunner
from seqserve.stages.generate.native.tensor_parallel import min_over_ranks
from seqserve.stages.generate.scheduler.budget import GPU_BUDGET
from seqserve.stages.generate.source import ModelSource
from seqserve.stages.layers.network import Network
from seqserve.stages.layers.shard import Shard
from seqserve.stages.layers.weights import Weights
from seqserve.stages.ops.base import Heads, Ops
from seqserve.stages.ops.sampler import SamplerInput, SamplingParams
from seqserve.stages.ops.torch_ops import TorchOps
from seqserve.workers.child import device as devices

MIN_BLOCKS, MAX_BLOCKS = 1024, 1 << 18
# The KV caches' share of the free memory. The rest is for an annotator's standby, other models and
# a reload.
CACHE_SHARE = 0.5
PROFILE_INPUT_TOKENS = 16  # in each input of the profiled step. Every model has so many positions.
PROFILE_PREFILL_TOKENS = 3 * GPU_BUDGET.prefill_tokens  # short inputs, and a layer of long ones
MAX_REASON_LENGTH = 300  # characters, from the end of an error's message


def start_runner(
    source: ModelSource,
    config: GeneratorConfig,
    device: str,
    dtype: str,
    shard: Shard,
    progress: Callable[[], None],
) -> ModelRunner:
    """Return a rank's runner, and note its kernels, cache and fallback in the worker's report."""
    report = devices.report
    report.fallback = devices.placement.fallback  # set if an earlier worker died in the kernels
    ops: Ops = TorchOps(device, dtype)
    has_triton = False
    if not report.fallback and config["kernels"] != "off":
        vocabulary = source.description.output_vocabulary
        try:
            ops = _tested_triton_ops(device, dtype, source.config, vocabulary)
            has_triton = True
        except Exception as error:
            devices.check(device)  # raises if the context is broken, and the worker is replaced
            report.fallback = f"It runs on torch's operators: {_reason(error)}"
    report.kernels = "triton" if has_triton else None

    has_graphs = has_triton and shard.world_size == 1
    weights = Weights(
        source.checkpoint, ops, adapters=source.adapters, shard=shard, stacks_adapters=has_graphs
    )
    network = architectures.build_network(weights, source.config)

    # This runs even if the cache's size is fixed, because its step compiles every kernel.
    planned_blocks = plan_cache(network, device, has_graphs)
    num_blocks = config["max_batch_tokens"]
    if config.get("sizes_cache"):
        if shard.world_size > 1:
            planned_blocks = min_over_ranks(planned_blocks, device)
        num_blocks = report.cache_blocks = planned_blocks

    runner = ModelRunner(network, num_blocks, progress)
    if has_graphs:
        try:
            capture_graphs(runner, list(source.adapters))
        except Exception as error:
            report.fallback = f"It runs without CUDA graphs: {_reason(error)}"
    return runner


def capture_graphs(runner: ModelRunner, adapters: Sequence[str]) -> None:
    """Give a runner its CUDA graphs. If this raises, the runner has none."""
    from seqserve.stages.generate.native.graphs import DecodeGraphs

    graphs = DecodeGraphs(runner.network, runner.cache.layers, adapters)
    graphs.capture_all()
    runner.graphs = graphs


def plan_cache(network: Network, device: str, has_graphs: bool) -> int:
    """Return how many blocks the KV cache can have, in this worker and in its standby."""
    weight_bytes = torch.cuda.memory_allocated()
    step_bytes = _profile_largest_step(network)
    if has_graphs:
        step_bytes *= 2  # the graphs keep a step's memory for themselves
    gc.collect()
    bytes_per_block = block_bytes(network)
    free_bytes = devices.free_bytes(device)
    placement = devices.placement
    if placement.cache_blocks:  # keep to the first worker's plan, unless the card has filled since
        blocks_that_fit = (free_bytes - step_bytes) // bytes_per_block
        return max(MIN_BLOCKS, min(placement.cache_blocks, blocks_that_fit))
    return blocks_per_worker(
        free_bytes=free_bytes,
        worker_bytes=weight_bytes + CUDA_CONTEXT_BYTES,
        step_bytes=step_bytes,
        bytes_per_block=bytes_per_block,
        workers=1 + placement.workers_to_come,
    )


def blocks_per_worker(
    free_bytes: int, worker_bytes: int, step_bytes: int, bytes_per_block: int, workers: int
) -> int:
    """Share the card's free memory among the caches of this worker and those still to start.

    Each worker needs `worker_bytes`, which this one has already, and `step_bytes` for its largest
    step. A standby that cannot fit gets no share.
    """
    for count in range(workers, 0, -1):
        room = free_bytes - (count - 1) * worker_bytes - count * step_bytes
        num_blocks = int(CACHE_SHARE * room) // count // bytes_per_block
        if num_blocks >= MIN_BLOCKS:
            return min(num_blocks, MAX_BLOCKS)
    return MIN_BLOCKS


def run_largest_step(network: Network) -> None:
    """Do the most that a step's budget allows: a prefill, a decode, and a sample from each row."""
    runner = ModelRunner(network, num_blocks=0, progress=lambda: None)
    null_block = array("i", [NULL_BLOCK])
    job = GenerateJob([0] * PROFILE_INPUT_TOKENS, Decoding())
    jobs = [job] * (PROFILE_PREFILL_TOKENS // PROFILE_INPUT_TOKENS)
    runner.begin_encoding(0, jobs)
    while not runner.encode_layer(0, null_block * (len(jobs) * PROFILE_INPUT_TOKENS)):
        pass
    sequence = SequenceInput([0], null_block, input_blocks=null_block * PROFILE_INPUT_TOKENS)
    logits = runner.decode([sequence] * GPU_BUDGET.rows)
    sampler_input = SamplerInput()
    for row in range(GPU_BUDGET.rows):
        sampler_input.add(row, sampling=SamplingParams(temperature=1.0))
    network.ops.sample(logits, sampler_input)


def _profile_largest_step(network: Network) -> int:
    """Return the bytes that the largest step takes.

    A step that does not fit counts as the whole card. The scheduler will then halve its batches.
    """
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    bytes_before = torch.cuda.memory_allocated()
    try:
        run_largest_step(network)
    except torch.cuda.OutOfMemoryError:
        _, card_bytes = torch.cuda.mem_get_info()
        return int(card_bytes)
    return int(torch.cuda.max_memory_allocated() - bytes_before)


def _tested_triton_ops(device: str, dtype: str, config: Any, vocabulary: int) -> Ops:
    """Return Triton's operators, once each kernel has agreed with torch at this model's sizes."""
    from seqserve.stages.ops.triton.ops import TritonOps
    from seqserve.stages.ops.triton.self_test import KernelSelfTest

    ops = TritonOps(device, dtype)
    self_test = KernelSelfTest(ops)
    max_distance = getattr(config, "relative_attention_max_distance", 0)
    for num_heads in set(architectures.head_counts(config)):
        heads = Heads(num_heads, getattr(config, "d_kv", config.d_model // num_heads), scale=1.0)
        self_test.check_attention(heads, max_distance)
        self_test.check_store_kv(heads.kv_width)
    self_test.check_norm(config.d_model)
    self_test.check_sampler(vocabulary)
    return ops


def _reason(error: Exception) -> str:
    return one_line(error)[-MAX_REASON_LENGTH:]
