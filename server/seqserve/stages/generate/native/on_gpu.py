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
from seqserve.stages.generate.native.batching import SequenceInput, decoder_batch, decoder_layout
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
# With adapters, a replay and an eager step take other paths, and round differently in each layer.
GRAPH_LENIENCY = 4
OLDEST_FOR_TRITON = (8, 0)  # Ampere. On Turing, attention would spill and use no tensor cores.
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
    if device != "cpu" and torch.cuda.get_device_capability(device) < OLDEST_FOR_TRITON:
        report.fallback = "It runs on torch's operators: Triton does not support so old a card."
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
    planned_blocks = plan_cache(network, device, has_graphs, config.get("max_card_bytes"))
    num_blocks = config["max_batch_tokens"]
    if config.get("sizes_cache"):
        if shard.world_size > 1:
            planned_blocks = min_over_ranks(planned_blocks, device)
        num_blocks = report.cache_blocks = planned_blocks

    runner = ModelRunner(network, num_blocks, progress)
    if has_graphs:
        try:
            capture_graphs(runner, list(source.adapters))
            prove_graphs(runner, next(iter(source.adapters), None))
        except Exception as error:
            runner.graphs = None
            runner.cache.reset(num_blocks, runner.cache.memory)  # the proof may hold some blocks
            report.fallback = f"It runs without CUDA graphs: {_reason(error)}"
    return runner


def capture_graphs(runner: ModelRunner, adapters: Sequence[str]) -> None:
    """Give a runner its CUDA graphs. If this raises, the runner has none."""
    from seqserve.stages.generate.native.graphs import DecodeGraphs

    graphs = DecodeGraphs(runner.network, runner.cache.memory, adapters)
    graphs.capture_all()
    runner.graphs = graphs


def prove_graphs(runner: ModelRunner, adapter: str | None) -> None:
    """Raise WrongKernelError unless each graph's replay gives the logits of an eager step."""
    from seqserve.stages.generate.native import graphs
    from seqserve.stages.ops.triton.self_test import compare

    assert runner.graphs is not None
    network, cache = runner.network, runner.cache
    input_blocks = cache.allocate(min(PROFILE_INPUT_TOKENS, cache.num_free // 2))
    job = GenerateJob([block % network.vocabulary for block in input_blocks], Decoding())
    runner.begin_encoding(0, [job])
    while not runner.encode_layer(0, input_blocks):
        pass
    runner.end_encoding(0)
    blocks = cache.allocate(min(graphs.GRAPH_SIZES[-1], cache.num_free))
    for rows in (rows for rows in graphs.GRAPH_SIZES if rows <= len(blocks)):
        # The tokens change with the size, so that no earlier step's logits can pass for these.
        tokens = [(row + rows) % network.vocabulary for row in range(rows)]
        for name in {None, adapter}:
            layout = decoder_layout(
                [
                    SequenceInput([token], blocks[row : row + 1], input_blocks, name)
                    for row, token in enumerate(tokens)
                ]
            )
            replayed = runner.graphs.decode(layout)
            assert replayed is not None
            eager = network.decode(decoder_batch(network, cache.memory, layout), lambda: None)
            compare(f"the graph of {rows} rows", replayed, eager.float(), GRAPH_LENIENCY)
    cache.free(input_blocks + blocks)


def plan_cache(network: Network, device: str, has_graphs: bool, max_bytes: int | None) -> int:
    """Return how many blocks the KV cache can have, in this worker and in its standby.

    The two stay within `max_bytes` together. The report says if there is no room for a standby.
    """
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
    worker_bytes, wanted_workers = weight_bytes + CUDA_CONTEXT_BYTES, 1 + placement.workers_to_come
    if max_bytes:
        free_bytes = min(free_bytes, max_bytes - worker_bytes)
    num_blocks, workers = blocks_per_worker(
        free_bytes=free_bytes,
        worker_bytes=worker_bytes,
        step_bytes=step_bytes,
        bytes_per_block=bytes_per_block,
        workers=wanted_workers,
    )
    devices.report.has_room_for_standby = workers == wanted_workers
    return num_blocks


def blocks_per_worker(
    free_bytes: int, worker_bytes: int, step_bytes: int, bytes_per_block: int, workers: int
) -> tuple[int, int]:
    """Share the card's free memory among the caches of this worker and those still to start.

    Each worker needs `worker_bytes`, which this one has already, and `step_bytes` for its largest
    step. Returns the blocks of each cache, and how many of the workers fit.
    """
    for count in range(workers, 0, -1):
        room = free_bytes - (count - 1) * worker_bytes - count * step_bytes
        num_blocks = int(CACHE_SHARE * room) // count // bytes_per_block
        if num_blocks >= MIN_BLOCKS:
            return min(num_blocks, MAX_BLOCKS), count
    return MIN_BLOCKS, 1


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
    logits = runner.decode(decoder_layout([sequence] * GPU_BUDGET.rows))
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
        # Triton compiles a kernel for each scale, so this must be the one that serves.
        head_dim = getattr(config, "d_kv", config.d_model // num_heads)
        heads = Heads(num_heads, head_dim, scale=1.0 if max_distance else head_dim**-0.5)
        self_test.check_attention(heads, max_distance)
        self_test.check_store_kv(heads.kv_width)
        self_test.check_store_kv(heads.width)
    self_test.check_norm(config.d_model)
    self_test.check_sampler(vocabulary)
    return ops


def _reason(error: Exception) -> str:
    return one_line(error)[-MAX_REASON_LENGTH:]
