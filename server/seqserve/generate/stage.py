"""Loads the generator, describes it to the front, and starts an engine in each worker."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import torch
import transformers

from seqserve import pretrained
from seqserve.decoding import Decoding, ModelFacts
from seqserve.generate.constraints import ModelRules
from seqserve.generate.engine import GenerateEngine
from seqserve.generate.general import TransformersDecoder
from seqserve.generate.scheduler import Scheduler
from seqserve.genie.checkpoint import load_genie
from seqserve.genie.folder import GenieFolder
from seqserve.startup import StartError
from seqserve.workers.device import count_gpus
from seqserve.workers.messages import Done, Failed, Run


class GenerateStage:
    def __init__(self, config: dict[str, Any]) -> None:
        self._dtype = config["dtype"]
        self._max_batch_tokens = config["max_batch_tokens"]
        folder = config["folder"]
        dtype = "float32" if self._dtype == "auto" else self._dtype
        if genie := GenieFolder.find(folder):
            self.model, tokenizer = load_genie(genie, config["base"], config["checkpoint"], dtype)
        else:
            self.model = pretrained.load_model(transformers.AutoModelForSeq2SeqLM, folder, dtype)
            tokenizer = pretrained.load_tokenizer(folder)
        self._rules = ModelRules(self.model.generation_config)
        decoder_rows = len(self.model.get_output_embeddings().weight)
        if not all(0 <= token < decoder_rows for token in self._rules.named_tokens()):
            raise StartError("its generation config names a token outside the embedding table")
        self._warm_up_ids = tokenizer("hello")["input_ids"]
        self.info = vars(_facts(self.model, tokenizer, folder))

    def start(self, device: str, progress: Callable[[], None]) -> GenerateEngine:
        if device != "cpu":
            narrow = self._dtype == "auto" and torch.cuda.is_bf16_supported(
                including_emulation=False
            )
            self.model.to(device, torch.bfloat16 if narrow else None)
        pretrained.report_each_layer(self.model, progress)
        decoder = TransformersDecoder(self.model, device)
        engine = GenerateEngine(decoder, self._rules, Scheduler(self._max_batch_tokens))
        self._warm_up(engine)
        return engine

    def _warm_up(self, engine: GenerateEngine) -> None:
        # A GPU loads each kernel on first use. A CPU has nothing to warm, and recovery is waiting.
        steps = 1 if self.model.device.type == "cpu" else 3
        decoding = {"max_new_tokens": steps, "min_new_tokens": steps}
        engine.add(Run(-1, {"ids": self._warm_up_ids, "decoding": decoding}))
        while not (ended := [out for out in engine.step() if isinstance(out, Done | Failed)]):
            pass
        engine.remove(-1)
        if isinstance(ended[0], Failed):
            raise StartError(f"{ended[0].cause} with dtype {self._dtype}")


def _facts(model: Any, tokenizer: Any, folder: str) -> ModelFacts:
    encoder_positions = pretrained.positions(model.get_encoder(), model.config)
    return ModelFacts(
        tokenizer=_export(tokenizer, folder),
        vocabulary=len(model.get_input_embeddings().weight),
        encoder_positions=encoder_positions,
        decoder_positions=pretrained.positions(model.get_decoder(), model.config, "decoder"),
        input_tokens=pretrained.input_limit(encoder_positions, tokenizer),
        defaults=_defaults(model.generation_config),
        architecture={
            name: getattr(model.config, name, None)
            for name in ("model_type", "task_specific_params")
        },
        gpus=count_gpus(),
    )


def _export(tokenizer: Any, folder: str) -> dict[str, Any]:
    """AutoTokenizer's own backend: the folder's tokenizer.json can tokenize differently."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    return (
        {"backend": backend.to_str()}
        if backend
        else {"folder": folder, "kind": type(tokenizer).__name__}
    )


def _defaults(config: Any) -> dict[str, Any]:
    given = {field.name: getattr(config, field.name, None) for field in fields(Decoding)}
    # The older length settings count the start token.
    if given["max_new_tokens"] is None and config.max_length:
        given["max_new_tokens"] = max(1, config.max_length - 1)
    if given["min_new_tokens"] is None and config.min_length:
        given["min_new_tokens"] = config.min_length - 1
    return {name: value for name, value in given.items() if value is not None}
