"""The `Stage` that generates: it loads a model, describes it to the front, and starts engines.

The stage is built once, in the template process. `start` then runs in each worker that is forked
from it. Modules that need torch are imported where they are used, because a worker that runs the
compiled CPU kernels does without it.
"""

from collections.abc import Callable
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
from seqserve.contract.messages import Done, Failed, RunJob
from seqserve.contract.parameters import Decoding
from seqserve.stages.descriptions import TORCH_FALLBACK_MESSAGE
from seqserve.stages.generate import generation_config
from seqserve.stages.generate.drafts.drafter import Drafter
from seqserve.stages.generate.drafts.int8_model import Int8DraftModel
from seqserve.stages.generate.drafts.lookup import NgramTable
from seqserve.stages.generate.engine import GenerateEngine
from seqserve.stages.generate.generation_config import ModelRules
from seqserve.stages.generate.model import architectures
from seqserve.stages.generate.native.decoder import NativeDecoder
from seqserve.stages.generate.native.model_runner import ModelRunner
from seqserve.stages.generate.native.on_cpu import CpuNetworks, shard_for
from seqserve.stages.generate.source import ModelSource, load_with_torch, open_without_torch
from seqserve.stages.layers import lora
from seqserve.stages.layers.shard import Shard
from seqserve.stages.ops import kernel_ops

# The number of rows that cost as much as the fixed part of a step. Drafts are cheap below it.
CPU_FREE_ROWS, GPU_FREE_ROWS = 16, 256
GPU_DRAFT_TOKENS = 7  # with the last real token, this fills a CUDA graph of 8 rows
WARM_UP_JOB = -1
NO_KERNELS = (
    "The CPU kernels were not built, so the model runs on torch's operators, which are slower. "
    "To get them, install a C++20 compiler and then seqserve again."
)


class GenerateStage:
    """A loaded model. It raises StartError if the model cannot be served as configured."""

    info: ModelFacts
    known_good: GenerateJob

    def __init__(self, config: GeneratorConfig) -> None:
        self._config = config
        self._kernels = kernel_ops.find_kernels(config["kernels"])
        self._cpu_networks: CpuNetworks | None = None
        self._source: ModelSource | None = None  # kept only if workers build their model from it
        warnings = []
        try:
            if source := self._open_without_torch():
                self._prepare(source)
                return
        except (KeyError, OSError, ValueError) as error:  # transformers loads it, or says why not
            warnings.append(TORCH_FALLBACK_MESSAGE.format(one_line(error)))
        self._prepare(load_with_torch(config))
        self.info.warnings.extend(warnings)

    def start(self, device: str, progress: Callable[[], None]) -> GenerateEngine:
        """Return an engine on `device`, which may be a group, once it has generated something."""
        if not is_cpu(device):
            import torch

            torch.backends.cuda.enable_cudnn_sdp(False)  # it compiles again for every new shape
        if self.info.engine == "native":
            engine = self._start_native(device, progress)
        else:
            engine = self._start_transformers(device, progress)
        self._warm_up(engine, ranks(device)[0])
        return engine

    def _is_gpu(self, device: str) -> bool:
        return not is_cpu(device)

    def _uses_gpu(self, source: ModelSource) -> bool:
        """Return whether any worker will run on a GPU. The device "auto" is one if there is one."""
        return source.description.gpus > 0 and any(map(self._is_gpu, self._config["devices"]))

    def _dtype(self, device: str) -> str:
        if self._config["dtype"] != "auto":
            return self._config["dtype"]
        if device == "cpu":
            return "float32"
        import torch

        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"

    # In the template

    def _open_without_torch(self) -> ModelSource | None:
        """Open the model without torch, if every worker will run it on the compiled kernels."""
        config = self._config
        if not self._kernels or config["engine"] == "transformers":
            return None
        source = open_without_torch(config["folder"], config.get("tokenizer"))
        if not source or self._uses_gpu(source):
            return None
        if architectures.missing_feature(source.config, config["dtype"]):
            return None
        return source

    def _prepare(self, source: ModelSource) -> None:
        """Choose the engine, build all that workers can share, and set `info` and `known_good`."""
        config, description = self._config, source.description
        if merged_adapter := config.get("merged"):
            source.merge_adapter(merged_adapter)
        source.load_adapters(config.get("adapters", {}))
        self._rules = ModelRules(
            description.generation, description.output_vocabulary, description.token_bytes
        )
        self.known_good = GenerateJob(description.hello_ids, Decoding(max_new_tokens=3))
        engine = self._choose_engine(source)
        warnings = generation_config.unsupported_warnings(description.generation)
        self._check_groups(engine, source)

        uses_gpu = self._uses_gpu(source)
        uses_cpu = not uses_gpu or not all(map(self._is_gpu, config["devices"]))
        kernels_name = None
        if engine == "native" and uses_cpu:
            self._cpu_networks = CpuNetworks(source, config, self._dtype("cpu"), self._kernels)
            checksum = self._cpu_networks.checksum
            if self._kernels:
                kernels_name = self._kernels.name
            elif config["kernels"] != "off":
                warnings.append(NO_KERNELS)
        else:
            from seqserve.stages import pretrained

            checksum = pretrained.checksum(source.model)
        if engine == "transformers" or uses_gpu:
            self._source = source

        self.info = ModelFacts(
            tokenizer=description.tokenizer,
            vocabulary=description.input_vocabulary,
            output_vocabulary=description.output_vocabulary,
            token_bytes=description.token_bytes,
            forced_first=self._rules.forced_first,
            encoder_positions=description.encoder_positions,
            decoder_positions=description.decoder_positions,
            input_tokens=description.input_tokens,
            defaults=generation_config.decoding_defaults(description.generation),
            saved_length=generation_config.saved_length(description.generation),
            architecture={
                key: description.config.get(key) for key in ("model_type", "task_specific_params")
            },
            engine=engine,
            kernels=kernels_name,
            dtype=config["dtype"] if uses_gpu else self._dtype("cpu"),
            gpus=description.gpus,
            checksum=lora.checksum(source.adapters, checksum),
            warnings=warnings,
        )

    def _choose_engine(self, source: ModelSource) -> EngineName:
        setting, dtype = self._config["engine"], self._config["dtype"]
        missing = architectures.missing_feature(source.config, dtype)
        if missing and setting == "native":
            raise StartError(f"the native engine lacks {missing}. Set engine to auto")
        engine: EngineName = "transformers" if missing or setting == "transformers" else "native"
        if dtype == "int8" and (engine != "native" or self._uses_gpu(source)):
            raise StartError("int8 needs the native engine, on a CPU")
        return engine

    def _check_groups(self, engine: EngineName, source: ModelSource) -> None:
        """Raise StartError unless the model can be split over each group of devices."""
        for group_size in {len(ranks(device)) for device in self._config["devices"]} - {1}:
            if engine != "native":
                raise StartError("only the native engine can share a model among devices")
            for total_heads in architectures.head_counts(source.config):
                Shard(world_size=group_size).num_heads(total_heads)  # raises unless they divide

    # In a worker

    def _start_native(self, device: str, progress: Callable[[], None]) -> GenerateEngine:
        start_runner = partial(self._start_runner, device, progress)
        helper_pids: list[int] = []
        if len(ranks(device)) == 1:
            runner = start_runner(0)
        else:
            from seqserve.stages.generate.native.tensor_parallel import start_group

            runner, helper_pids = start_group(device, start_runner)
        decoder = NativeDecoder(runner, on_gpu=self._is_gpu(device))
        drafter = self._create_drafter(decoder, device) if self._config["drafts"] else None
        engine = GenerateEngine(decoder, self._rules, drafter)
        engine.helpers = helper_pids
        return engine

    def _start_runner(self, group: str, progress: Callable[[], None], rank: int) -> ModelRunner:
        device, group_size = ranks(group)[rank], len(ranks(group))
        if rank > 0:
            progress = _report_nothing  # only rank 0 speaks to the supervisor
        if not self._is_gpu(device):
            assert self._cpu_networks is not None
            return self._cpu_networks.start_runner(rank, group_size, progress)
        from seqserve.stages.generate.native import on_gpu

        assert self._source is not None
        dtype, shard = self._dtype(device), shard_for(rank, group_size)
        return on_gpu.start_runner(self._source, self._config, device, dtype, shard, progress)

    def _create_drafter(self, decoder: NativeDecoder, device: str) -> Drafter:
        if self._is_gpu(device):
            new_table = partial(NgramTable, GPU_FREE_ROWS, GPU_DRAFT_TOKENS)
        else:
            new_table = partial(NgramTable, CPU_FREE_ROWS)
        draft_model = None
        if device == "cpu" and self._cpu_networks and self._cpu_networks.int8_copy:
            draft_model = Int8DraftModel(decoder, self._cpu_networks.int8_copy)
        return Drafter(decoder, new_table, draft_model, self._config["draft_history"])

    def _start_transformers(self, device: str, progress: Callable[[], None]) -> GenerateEngine:
        import torch

        from seqserve.stages import pretrained
        from seqserve.stages.generate.transformers_decoder import TransformersDecoder

        assert self._source is not None
        model = self._source.model
        if device != "cpu":
            if self._config["dtype"] == "auto":  # otherwise it was loaded in its dtype
                pretrained.cast_weights(model, getattr(torch, self._dtype(device)))
            model.to(device)
        pretrained.report_each_layer(model, progress)
        max_tokens = self._config["max_batch_tokens"]
        decoder = TransformersDecoder(model, device, self._source.adapters, max_tokens)
        return GenerateEngine(decoder, self._rules)

    def _warm_up(self, engine: GenerateEngine, device: str) -> None:
        """Run one short job, and raise StartError if it fails."""
        # A GPU loads each kernel on first use. A CPU has nothing to warm, and a restart is waiting.
        tokens = 1 if device == "cpu" else 3
        decoding = Decoding(max_new_tokens=tokens, min_new_tokens=tokens)
        engine.add(RunJob(WARM_UP_JOB, GenerateJob(self.known_good.ids, decoding)))
        endings: list[Done | Failed] = []
        while not endings:
            endings = [message for message in engine.step() if isinstance(message, Done | Failed)]
        engine.remove(WARM_UP_JOB)
        ending = endings[0]
        if isinstance(ending, Failed):
            raise StartError(f"{ending.cause} with dtype {self._dtype(device)}")
        if isinstance(ending.result, DeadEnd):
            raise StartError("its generation config bans every token")


def _report_nothing() -> None:
    pass
