"""Starts the native engine on a GPU: proves its kernels, plans its memory, captures its graphs."""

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
from seqserve.stages.generate.native.group import min_over_ranks
from seqserve.stages.generate.native.kv_cache import MAX_PAGES, MIN_PAGES, SCRAP, page_bytes
from seqserve.stages.generate.native.model_runner import Feed, ModelRunner
from seqserve.stages.generate.scheduler import GPU_BUDGET
from seqserve.stages.generate.source import Source
from seqserve.stages.layers.network import Network
from seqserve.stages.layers.shard import Shard
from seqserve.stages.layers.weights import Weights
from seqserve.stages.ops.base import Heads, Ops
from seqserve.stages.ops.choices import Choices, Sampling
from seqserve.stages.ops.torch_ops import TorchOps
from seqserve.workers.child import device as devices

# Of the card's room. The rest is for an annotator's standby, other models, and a reload.
CACHE_SHARE = 0.5
PROBE_TOKENS = 16  # in each input of the measured step. Every model has so many positions
PROBE_PREFILL = 3 * GPU_BUDGET.prefill  # short inputs, and a layer of long ones


def start(
    source: Source,
    config: GeneratorConfig,
    device: str,
    dtype: str,
    shard: Shard,
    progress: Callable[[], None],
) -> ModelRunner:
    """What it could not have goes in the worker's report."""
    ops: Ops = TorchOps(device, dtype)
    report, fallback = devices.report, devices.placement.fallback
    if not fallback and (config["kernels"] != "off" or config.get("rehearses")):
        ops, fallback = proven_ops(
            device, dtype, source.config, source.description.output_vocabulary
        )
    report.kernels, report.fallback = None if type(ops) is TorchOps else "triton", fallback
    has_graphs = bool(report.kernels) and shard.ranks == 1
    weights = Weights(source.checkpoint, ops, False, source.adapters, shard, has_graphs)
    network, pages = architectures.build(weights, source.config), config["max_batch_tokens"]
    if device != "cpu":
        planned = plan_pages(network, device, has_graphs)  # its step also compiles every kernel
        if config.get("sizes_cache"):
            pages = report.pages = min_over_ranks(planned, device) if shard.ranks > 1 else planned
    runner = ModelRunner(network, pages, progress)
    if has_graphs:
        report.fallback = capture_graphs(runner, list(source.adapters))
    return runner


def proven_ops(device: str, dtype: str, config: Any, vocabulary: int) -> tuple[Ops, str]:
    """Triton's, or else torch's and the reason."""
    try:
        from seqserve.stages.ops.triton.ops import TritonOps
        from seqserve.stages.ops.triton.proof import Proof

        ops = TritonOps(device, dtype)
        proof, reach = Proof(ops), getattr(config, "relative_attention_max_distance", 0)
        for number in set(architectures.head_counts(config)):
            size = getattr(config, "d_kv", config.d_model // number)
            proof.attention(Heads(number, size, 1.0), reach)
            proof.store(2 * number * size)
        proof.norm(config.d_model)
        proof.choose(vocabulary)
    except Exception as error:
        devices.check(device)  # with a broken context, the supervisor starts another worker
        return TorchOps(device, dtype), f"It runs on torch's operators: {one_line(error)[-300:]}"
    return ops, ""


def capture_graphs(runner: ModelRunner, adapters: Sequence[str]) -> str:
    """Returns why it has none, if so."""
    from seqserve.stages.generate.native.graphs import Graphs

    try:
        graphs = Graphs(runner.network, runner.cache.layers, adapters)
        graphs.prepare()
    except Exception as error:
        return f"It runs without CUDA graphs: {one_line(error)[-300:]}"
    runner.graphs = graphs
    return ""


def plan_pages(network: Network, device: str, has_graphs: bool) -> int:
    """The KV cache's size, for this worker and for its standby."""
    held = torch.cuda.memory_allocated()
    step = _largest_step(network) * (2 if has_graphs else 1)  # graphs keep a step's memory
    gc.collect()
    placement, page = devices.placement, page_bytes(network)
    free = devices.free_bytes(device)
    if placement.pages:  # as the first worker planned, unless the card has filled since
        return max(MIN_PAGES, min(placement.pages, (free - step) // page))
    return pages_for(free, held + CUDA_CONTEXT_BYTES, step, page, 1 + placement.to_come)


def pages_for(free: int, held: int, step: int, page: int, workers: int) -> int:
    """One worker `held` so many bytes already. A standby that cannot fit gets no share."""
    for count in range(workers, 0, -1):
        room = free - (count - 1) * held - count * step
        if (pages := int(CACHE_SHARE * room) // count // page) >= MIN_PAGES:
            return min(pages, MAX_PAGES)
    return MIN_PAGES


def run_largest_step(network: Network) -> None:
    """The most that a step's budget allows: a prefill, a decode, and a sample of each row."""
    runner = ModelRunner(network, 0, lambda: None)
    jobs = [GenerateJob([0] * PROBE_TOKENS, Decoding())] * (PROBE_PREFILL // PROBE_TOKENS)
    runner.begin(0, jobs)
    while not runner.encode(0, array("i", [SCRAP]) * (len(jobs) * PROBE_TOKENS)):
        pass
    pages = array("i", [SCRAP])
    logits = runner.decode([Feed([0], pages, pages * PROBE_TOKENS)] * GPU_BUDGET.rows, None)
    choices = Choices()
    for row in range(GPU_BUDGET.rows):
        choices.add(row, sampling=Sampling(1.0))
    network.ops.choose(logits, choices)


def _largest_step(network: Network) -> int:
    """Its bytes. One that does not fit takes all that there is, and batches will be halved."""
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    try:
        run_largest_step(network)
    except torch.cuda.OutOfMemoryError:
        return int(torch.cuda.mem_get_info()[1])
    return int(torch.cuda.max_memory_allocated() - before)
