"""Loads the generator, describes it to the front, and starts an engine in each worker.

Modules that need torch are imported where they are used, so that the kernels can run without it.
"""

import os
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from seqserve.contract.devices import is_cpu, ranks
from seqserve.contract.errors import StartError, one_line
from seqserve.contract.generation import (
    DeadEnd,
    EngineName,
    GenerateJob,
    GeneratorConfig,
    ModelFacts,
)
from seqserve.contract.messages import THREAD_VARIABLES, Done, Failed, Run
from seqserve.contract.parameters import Decoding
from seqserve.stages.descriptions import ON_TORCH
from seqserve.stages.generate import source as sources
from seqserve.stages.generate.drafts.drafter import Drafter
from seqserve.stages.generate.drafts.int8_model import Int8Model
from seqserve.stages.generate.drafts.lookup import Lookup
from seqserve.stages.generate.engine import GenerateEngine
from seqserve.stages.generate.generation_config import (
    ModelRules,
    defaults,
    saved_length,
    unsupported,
)
from seqserve.stages.generate.model import architectures
from seqserve.stages.generate.native.decoder import NativeDecoder
from seqserve.stages.generate.native.model_runner import ModelRunner
from seqserve.stages.generate.scheduler import CPU_BUDGET, GPU_BUDGET, StepBudget
from seqserve.stages.generate.source import Source
from seqserve.stages.layers import lora
from seqserve.stages.layers.network import Network
from seqserve.stages.layers.shard import Shard
from seqserve.stages.layers.weights import Weights
from seqserve.stages.ops import kernel_ops
from seqserve.stages.ops.base import Ops

FREE_ROWS = {"cpu": 16, "gpu": 256}  # see Lookup
GPU_DRAFT_TOKENS = 7  # with the last real token, one bucket of a graph
NO_KERNELS = (
    "The CPU kernels were not built, so the model runs on torch's operators, which are slower. "
    "To get them, install a C++20 compiler and then seqserve again."
)


class GenerateStage:
    def __init__(self, config: GeneratorConfig) -> None:
        self._config = config
        self._kernels = kernel_ops.find_kernels(config["kernels"])
        try:
            if self._load_without_torch():
                return
            warnings = []
        except (KeyError, OSError, ValueError) as error:  # transformers loads it, or says why not
            warnings = [ON_TORCH.format(one_line(error))]
        self._take(sources.load(config))
        self.info.warnings.extend(warnings)

    def start(self, device: str, progress: Callable[[], None]) -> GenerateEngine:
        if not is_cpu(device):
            import torch

            torch.backends.cuda.enable_cudnn_sdp(False)  # it compiles again for every new shape
        build = self._native if self.info.engine == "native" else self._general
        engine = build(device, progress)
        self._warm_up(engine, ranks(device)[0])
        return engine

    # In the template

    def _load_without_torch(self) -> bool:
        may = self._kernels and self._config["engine"] != "transformers"
        if not may or not (
            source := sources.open_without_torch(
                self._config["folder"], self._config.get("tokenizer")
            )
        ):
            return False
        if self._has_gpu(source) or architectures.lacks(source.config, self._config["dtype"]):
            return False
        self._take(source)
        return True

    def _take(self, source: Source) -> None:
        source.adapt(self._config.get("merged"), self._config.get("adapters", {}))
        found = source.description
        self._rules = ModelRules(found.generation, found.output_vocabulary, found.written)
        self.known_good = GenerateJob(found.hello, Decoding(max_new_tokens=3))
        engine = self._choose_engine(source)
        warnings, kernels = unsupported(found.generation), None
        self._check_groups(engine, source)
        if engine == "native" and (
            any(map(is_cpu, self._config["devices"])) or not self._has_gpu(source)
        ):
            checksum = self._build_for_cpu(source)
            kernels = self._kernels.name if self._kernels else None
            warnings += [NO_KERNELS] if not kernels and self._config["kernels"] != "off" else []
        else:
            from seqserve.stages import pretrained

            checksum = pretrained.checksum(source.model)
        if engine != "native" or self._has_gpu(source):
            self._source = source
        self.info = ModelFacts(
            tokenizer=found.tokenizer,
            vocabulary=found.input_vocabulary,
            output_vocabulary=found.output_vocabulary,
            written=found.written,
            forced_first=self._rules.forced_first,
            encoder_positions=found.encoder_positions,
            decoder_positions=found.decoder_positions,
            input_tokens=found.input_tokens,
            defaults=defaults(found.generation),
            saved_length=saved_length(found.generation),
            architecture={n: found.config.get(n) for n in ("model_type", "task_specific_params")},
            engine=engine,
            kernels=kernels,
            dtype=self._config["dtype"] if self._has_gpu(source) else self._dtype("cpu"),
            gpus=found.gpus,
            checksum=lora.checksum(source.adapters, checksum),
            warnings=warnings,
        )

    def _has_gpu(self, source: Source) -> bool:
        has_one = bool(source.description.gpus) and not all(map(is_cpu, self._config["devices"]))
        return has_one or self._config.get("rehearses", False)

    def _choose_engine(self, source: Source) -> EngineName:
        asked, dtype = self._config["engine"], self._config["dtype"]
        lacking = architectures.lacks(source.config, dtype)
        if lacking and asked == "native":
            raise StartError(f"the native engine lacks {lacking}. Set engine to auto")
        engine: EngineName = "transformers" if lacking or asked == "transformers" else "native"
        if dtype == "int8" and (engine != "native" or self._has_gpu(source)):
            raise StartError("int8 needs the native engine, on a CPU")
        return engine

    def _check_groups(self, engine: EngineName, source: Source) -> None:
        for size in {len(ranks(device)) for device in self._config["devices"]} - {1}:
            if engine != "native":
                raise StartError("only the native engine can share a model among devices")
            for count in architectures.head_counts(source.config):
                Shard(0, size).heads(count)

    def _build_for_cpu(self, source: Source) -> int:
        """Here, once, so that every worker shares the result. Returns the weights' checksum."""
        config, dtype = self._config, self._dtype("cpu")
        weights = Weights(source.checkpoint, self._cpu_ops(), dtype == "int8", source.adapters)
        sizes = {len(ranks(device)) for device in config["devices"] if is_cpu(device)} or {1}
        self._on_cpu = {
            (rank, size): architectures.build(
                replace(weights, shard=_shard(rank, size)), source.config
            )
            for size in sizes
            for rank in range(size)
        }
        if any(own.vocabulary != self._rules.vocabulary for own in self._on_cpu.values()):
            raise ValueError("the embedding table is not of the config's size")
        wanted = config["int8_drafts"]
        if wanted is None:  # beams take no drafts
            wanted = (source.description.generation.get("num_beams") or 1) == 1
        self._int8_copy: Network | None = None
        if wanted and config["drafts"] and self._kernels and dtype != "int8" and 1 in sizes:
            self._int8_copy = architectures.int8_copy(self._on_cpu[0, 1], weights, source.config)
        return zlib.crc32(b"".join(weights.digests.values()))

    # In a worker

    def _native(self, device: str, progress: Callable[[], None]) -> GenerateEngine:
        helpers: list[int] = []
        if len(ranks(device)) == 1:
            runner = self._runner(device, progress, 0)
        else:
            from seqserve.stages.generate.native import group

            runner, helpers = group.form(device, partial(self._runner, device, progress))
        decoder, copy = NativeDecoder(runner), self._int8_copy if device == "cpu" else None
        table = (
            partial(Lookup, FREE_ROWS["cpu"])
            if is_cpu(device)
            else partial(Lookup, FREE_ROWS["gpu"], GPU_DRAFT_TOKENS)
        )
        drafter = None
        if self._config["drafts"]:
            model = Int8Model(decoder, copy) if copy else None
            drafter = Drafter(decoder, table, model, self._config["draft_history"])
        budget = GPU_BUDGET if self._config.get("rehearses") else _budget(device)
        engine = GenerateEngine(decoder, self._rules, runner.cache.size, budget, drafter)
        engine.helpers = helpers
        return engine

    def _runner(self, group: str, progress: Callable[[], None], rank: int) -> ModelRunner:
        config, device, size = self._config, ranks(group)[rank], len(ranks(group))
        progress = progress if rank == 0 else lambda: None
        if device != "cpu" or config.get("rehearses"):
            from seqserve.stages.generate.native import on_gpu

            dtype, shard = self._dtype(device), _shard(rank, size)
            return on_gpu.start(self._source, config, device, dtype, shard, progress)
        if self._kernels:
            kernel_ops.compiled.set_threads(int(os.environ.get(THREAD_VARIABLES[0], 1)))
        return ModelRunner(self._on_cpu[rank, size], config["max_batch_tokens"], progress)

    def _general(self, device: str, progress: Callable[[], None]) -> GenerateEngine:
        import torch

        from seqserve.stages import pretrained
        from seqserve.stages.generate.transformers_decoder import TransformersDecoder

        model = self._source.model
        if device != "cpu":
            if self._config["dtype"] == "auto":  # else it was loaded in its dtype
                pretrained.narrow(model, getattr(torch, self._dtype(device)))
            model.to(device)
        pretrained.report_each_layer(model, progress)
        budget = _budget(device)
        decoder = TransformersDecoder(model, device, self._source.adapters, budget.prefill)
        return GenerateEngine(decoder, self._rules, self._config["max_batch_tokens"], budget)

    def _cpu_ops(self) -> Ops:
        dtype = self._dtype("cpu")
        if self._kernels:
            return kernel_ops.KernelOps(self._kernels, dtype)
        from seqserve.stages.ops.torch_ops import HAS_INT8, TorchOps

        if dtype == "int8" and not HAS_INT8:
            raise StartError("int8 needs the compiled kernels, or an x86 CPU")
        return TorchOps("cpu", dtype)

    def _dtype(self, device: str) -> str:
        if self._config["dtype"] != "auto":
            return str(self._config["dtype"])
        if device == "cpu":
            return "float32"
        import torch

        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"

    def _warm_up(self, engine: GenerateEngine, device: str) -> None:
        # A GPU loads each kernel on first use. A CPU has nothing to warm, and recovery is waiting.
        steps = 1 if device == "cpu" else 3
        engine.add(Run(-1, GenerateJob(self.known_good.ids, Decoding(steps, steps))))
        while not (ended := [out for out in engine.step() if isinstance(out, Done | Failed)]):
            pass
        engine.remove(-1)
        if isinstance(ended[0], Failed):
            raise StartError(f"{ended[0].cause} with dtype {self._dtype(device)}")
        if isinstance(ended[0].result, DeadEnd):
            raise StartError("its generation config bans every token")


def _budget(device: str) -> StepBudget:
    return CPU_BUDGET if is_cpu(device) else GPU_BUDGET


def _shard(rank: int, size: int) -> Shard:
    if size == 1:
        return Shard()
    from seqserve.stages.generate.native.group import all_reduce

    return Shard(rank, size, all_reduce)
