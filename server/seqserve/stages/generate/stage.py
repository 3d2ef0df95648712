"""Loads the generator, describes it to the front, and starts an engine in each worker."""

from collections.abc import Callable
from typing import Any

import torch
import transformers

from seqserve.contract.generation import DeadEnd, EngineName, GenerateJob, ModelFacts
from seqserve.contract.messages import Done, Failed, Run
from seqserve.contract.parameters import Decoding
from seqserve.contract.start_error import StartError
from seqserve.formats.genie_folder import GenieFolder
from seqserve.stages import pretrained
from seqserve.stages.generate.drafts import Drafter
from seqserve.stages.generate.engine import GenerateEngine
from seqserve.stages.generate.generation_config import ModelRules, defaults, unsupported
from seqserve.stages.generate.genie_checkpoint import load_genie
from seqserve.stages.generate.native import architectures
from seqserve.stages.generate.native.decoder import NativeDecoder
from seqserve.stages.generate.native.linear import HAS_ONEDNN
from seqserve.stages.generate.native.weights import Weights
from seqserve.stages.generate.scheduler import ContinuousScheduler, Scheduler
from seqserve.stages.generate.transformers_decoder import TransformersDecoder
from seqserve.workers.child.device import count_gpus

FREE_ROWS = {"cpu": 16, "gpu": 256}  # see Drafter
GPU_DRAFT_TOKENS = 7  # with the last real token, one bucket of a graph


class GenerateStage:
    def __init__(self, config: dict[str, Any]) -> None:
        self._config = config
        gpus = count_gpus()
        on_cpu = "cpu" in config["devices"] or not gpus
        on_gpu = bool(gpus) and set(config["devices"]) != {"cpu"}
        self._model, tokenizer = _load(config)
        self._rules = ModelRules(self._model.generation_config)
        decoder_rows = len(self._model.get_output_embeddings().weight)
        if not all(0 <= token < decoder_rows for token in self._rules.named_tokens()):
            raise StartError("its generation config names a token outside the embedding table")
        self.known_good = GenerateJob(tokenizer("hello")["input_ids"], Decoding(max_new_tokens=3))
        self._engine = _choose_engine(config, self._model.config, on_gpu)
        self.info = _facts(self._model, tokenizer, config["folder"], self._engine, gpus)
        if self._engine == "native" and on_cpu:
            # Packed here, once, so that every worker shares the result.
            weights = Weights("cpu", self._dtype("cpu"), consume=not on_gpu)
            self._on_cpu = architectures.build(self._model, weights)
            if not on_gpu:
                self._model = None

    def start(self, device: str, progress: Callable[[], None]) -> GenerateEngine:
        if device != "cpu":
            torch.backends.cuda.enable_cudnn_sdp(False)  # it compiles again for every new shape
        build = self._native if self._engine == "native" else self._general
        engine = build(device, progress)
        self._warm_up(engine, device)
        return engine

    def _native(self, device: str, progress: Callable[[], None]) -> GenerateEngine:
        tokens = self._config["max_batch_tokens"]
        if device == "cpu":
            network, drafter = self._on_cpu, Drafter(FREE_ROWS["cpu"])
        else:
            network = architectures.build(self._model, Weights(device, self._dtype(device), False))
            drafter = Drafter(FREE_ROWS["gpu"], GPU_DRAFT_TOKENS)
        fixed_shapes = self._config.get("fixed_shapes", device != "cpu")
        decoder = NativeDecoder(network, tokens, progress, fixed_shapes)
        scheduler = ContinuousScheduler(tokens)
        return GenerateEngine(
            decoder, self._rules, scheduler, drafter if self._config["drafts"] else None
        )

    def _general(self, device: str, progress: Callable[[], None]) -> GenerateEngine:
        if device != "cpu":
            narrows = self._config["dtype"] == "auto"  # else it was loaded in its dtype
            self._model.to(device, getattr(torch, self._dtype(device)) if narrows else None)
        pretrained.report_each_layer(self._model, progress)
        scheduler = Scheduler(self._config["max_batch_tokens"])
        return GenerateEngine(TransformersDecoder(self._model, device), self._rules, scheduler)

    def _dtype(self, device: str) -> str:
        if self._config["dtype"] != "auto":
            return str(self._config["dtype"])
        narrows = device != "cpu" and torch.cuda.is_bf16_supported(including_emulation=False)
        return "bfloat16" if narrows else "float32"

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


def _load(config: dict[str, Any]) -> tuple[Any, Any]:
    folder = config["folder"]
    dtype = "float32" if config["dtype"] in ("auto", "int8") else config["dtype"]
    if genie := GenieFolder.find(folder):
        return load_genie(genie, config["base"], config["checkpoint"], dtype)
    model = pretrained.load_model(transformers.AutoModelForSeq2SeqLM, folder, dtype)
    return model, pretrained.load_tokenizer(folder)


def _choose_engine(config: dict[str, Any], model_config: Any, on_gpu: bool) -> EngineName:
    lacking = architectures.lacks(model_config, config["dtype"])
    if lacking and config["engine"] == "native":
        raise StartError(f"the native engine lacks {lacking}. Set engine to auto")
    engine: EngineName = (
        "transformers" if lacking or config["engine"] == "transformers" else "native"
    )
    if config["dtype"] == "int8" and (engine != "native" or on_gpu or not HAS_ONEDNN):
        raise StartError("int8 needs the native engine, which runs T5 and BART, on an x86 CPU")
    return engine


def _facts(model: Any, tokenizer: Any, folder: str, engine: EngineName, gpus: int) -> ModelFacts:
    encoder_positions = pretrained.positions(model.get_encoder(), model.config)
    return ModelFacts(
        tokenizer=_export(tokenizer, folder),
        vocabulary=len(model.get_input_embeddings().weight),
        encoder_positions=encoder_positions,
        decoder_positions=pretrained.positions(model.get_decoder(), model.config, "decoder"),
        input_tokens=pretrained.input_limit(encoder_positions, tokenizer),
        defaults=defaults(model.generation_config),
        architecture={
            name: getattr(model.config, name, None)
            for name in ("model_type", "task_specific_params")
        },
        engine=engine,
        gpus=gpus,
        checksum=pretrained.checksum(model),
        warnings=unsupported(model.generation_config),
    )


def _export(tokenizer: Any, folder: str) -> dict[str, Any]:
    """AutoTokenizer's own backend: the folder's tokenizer.json can tokenize differently."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    return (
        {"backend": backend.to_str()}
        if backend
        else {"folder": folder, "kind": type(tokenizer).__name__}
    )
