"""Loads a token-classification model, in the lightest way that works.

1. A BERT-like model in safetensors runs on seqserve's kernels, and torch is never imported.
2. Any other BERT-like model is loaded by transformers, and then runs on seqserve's operators.
3. Every other model is loaded and run by transformers.

Imports of torch and transformers are inside functions for the sake of the first way.
"""

import json
import sys
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from seqserve.contract.annotation import AnnotatorFacts
from seqserve.contract.errors import StartError, one_line
from seqserve.stages.annotate import bert
from seqserve.stages.annotate.placement import NetworkPlacement, uses_gpu
from seqserve.stages.descriptions import TORCH_FALLBACK_MESSAGE, describe_with_cache
from seqserve.stages.layers import checkpoint
from seqserve.stages.ops import kernel_ops
from seqserve.stages.ops.base import Floats, Ops


class TaggerDescription(NamedTuple):
    """What transformers says of a tagger. It is cached as JSON, so it holds only plain values."""

    config: dict[str, Any]  # the model's config.json, with its defaults filled in
    tokenizer_json: str
    max_tokens: int  # in one input
    unknown_id: int
    gpus: int  # on this machine


class TaggerNetwork(Protocol):
    """A loaded token-classification model."""

    facts: AnnotatorFacts

    def start(self, device: str, progress: Callable[[], None]) -> None:
        """Move to a worker's device, and from now on call `progress` after each layer."""

    def logits(self, inputs: list[list[int]]) -> Floats:
        """Return the logits of all the inputs' tokens, end to end: [tokens, labels]."""


class _BertClassifier:
    """A BERT encoder and its classification head, built for one set of operators."""

    def __init__(
        self, tensors: checkpoint.Checkpoint, config: dict[str, Any], wants_int8: bool, ops: Ops
    ) -> None:
        # torch's int8 has one scale for a whole batch, so an answer would depend on its neighbours.
        quantise = wants_int8 and isinstance(ops, kernel_ops.KernelOps)
        weights = bert.load_weights(tensors, ops, quantise)
        self.encoder = bert.BertEncoder(weights, config)
        self.head = replace(weights, quantise=False).linear("classifier").base
        self.digest = bert.digest(weights) + (b"int8" if quantise else b"")


class NativeTaggerNetwork:
    """A `TaggerNetwork` that runs on seqserve's own operators."""

    def __init__(
        self, tensors: checkpoint.Checkpoint, description: TaggerDescription, config: dict[str, Any]
    ) -> None:
        build = partial(_BertClassifier, tensors, description.config, config.get("dtype") == "int8")
        self._placement = NetworkPlacement(build, config, description.gpus)
        self._model = self._placement.on_cpu
        self._progress: Callable[[], None] = lambda: None
        self.facts = AnnotatorFacts(
            checksum=zlib.crc32(self._model.digest),
            has_kernels=self._placement.has_kernels,
            gpus=description.gpus,
        )

    def start(self, device: str, progress: Callable[[], None]) -> None:
        self._model = self._placement.start_on(device)
        self._progress = progress

    def logits(self, inputs: list[list[int]]) -> Floats:
        encoder = self._model.encoder
        return encoder.ops.host(self._model.head(encoder(inputs, self._progress)))


class TransformersTaggerNetwork:
    """A `TaggerNetwork` that runs on transformers, in padded batches of inputs of like length."""

    def __init__(self, model: Any, gpus: int) -> None:
        from seqserve.stages import pretrained

        self._model = model
        self.facts = AnnotatorFacts(checksum=pretrained.checksum(model), gpus=gpus)

    def start(self, device: str, progress: Callable[[], None]) -> None:
        from seqserve.stages import pretrained

        pretrained.report_each_layer(self._model.to(device), progress)

    def logits(self, inputs: list[list[int]]) -> Floats:
        from seqserve.stages import pretrained

        logits_by_input: dict[int, Floats] = {}
        pad_id = self._model.config.pad_token_id or 0
        for indices in pretrained.batches_by_length(inputs, sum(map(len, inputs))):
            batch = [inputs[index] for index in indices]
            ids, mask = pretrained.pad(batch, pad_id, self._model.device)
            output = self._model(input_ids=ids, attention_mask=mask)
            padded_logits = output.logits.float().cpu().numpy()  # [inputs, longest, labels]
            for index, logits in zip(indices, padded_logits, strict=True):
                logits_by_input[index] = logits[: len(inputs[index])]
        return np.concatenate([logits_by_input[index] for index in range(len(inputs))])


def load_tagger(config: dict[str, Any]) -> tuple[TaggerDescription, TaggerNetwork]:
    """Load the model in the config's `folder`. Raises StartError if it cannot serve as a tagger."""
    folder = config["folder"]
    may_run_natively = config.get("engine") != "transformers"
    why_torch_is_needed = ""
    if may_run_natively and kernel_ops.find_kernels(config.get("kernels", "auto")):
        try:
            if loaded := _load_without_torch(folder, config):
                return loaded
        except Exception as error:  # transformers will load the model, or say why it cannot
            why_torch_is_needed = one_line(error)
    description, model = _load_with_transformers(folder)
    if why_torch_is_needed:
        print(TORCH_FALLBACK_MESSAGE.format(why_torch_is_needed), file=sys.stderr)
    if may_run_natively and bert.is_supported(description.config):
        tensors = checkpoint.from_tensors(model.state_dict())
        return description, NativeTaggerNetwork(tensors, description, config)
    return description, TransformersTaggerNetwork(model, description.gpus)


def _load_without_torch(
    folder: str, config: dict[str, Any]
) -> tuple[TaggerDescription, TaggerNetwork] | None:
    """Return None unless the model is BERT-like, is in safetensors, and will run on a CPU."""
    tensors = checkpoint.from_safetensors(Path(folder))
    if not tensors or not bert.is_supported(json.loads(Path(folder, "config.json").read_bytes())):
        return None
    values = describe_with_cache("annotate", [folder], lambda: _describe_without_weights(folder))
    description = TaggerDescription(*values)
    if uses_gpu(config, description.gpus):
        return None
    return description, NativeTaggerNetwork(tensors, description, config)


def _load_with_transformers(folder: str) -> tuple[TaggerDescription, Any]:
    import transformers

    from seqserve.stages import pretrained

    model = pretrained.load_model(transformers.AutoModelForTokenClassification, folder)
    model_config = model.config.to_dict() | {"vocab_size": len(model.get_input_embeddings().weight)}
    return _describe(folder, model_config, pretrained.max_positions(model, model.config)), model


def _describe_without_weights(folder: str) -> TaggerDescription:
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False).to_dict()
    positions = config["max_position_embeddings"] - bert.first_position(config)
    return _describe(folder, config, positions)


def _describe(
    folder: str, model_config: dict[str, Any], positions: int | None
) -> TaggerDescription:
    from seqserve.stages.pretrained_tokenizer import input_limit, load_tokenizer
    from seqserve.workers.child.device import count_gpus

    tokenizer = load_tokenizer(folder)
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None:
        raise StartError(f"the tokenizer in {folder} cannot give offsets")
    return TaggerDescription(
        config=model_config,
        tokenizer_json=backend.to_str(),
        max_tokens=input_limit(positions, tokenizer),
        unknown_id=tokenizer.unk_token_id or 0,
        gpus=count_gpus(),
    )
