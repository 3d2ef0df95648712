"""Loads a token-classification model: on the engine's operators if it can, else on transformers."""

import json
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from seqserve.contract.annotation import AnnotatorFacts
from seqserve.contract.errors import StartError, one_line
from seqserve.stages.annotate import bert
from seqserve.stages.annotate.placement import Placed, uses_gpu
from seqserve.stages.descriptions import ON_TORCH, described
from seqserve.stages.layers import checkpoint
from seqserve.stages.ops import kernel_ops
from seqserve.stages.ops.base import Floats, Ops


class Description(NamedTuple):
    """Plain JSON."""

    config: dict[str, Any]
    tokenizer: str
    tokens: int  # the most in one input
    unknown: int
    gpus: int


class Network(Protocol):
    facts: AnnotatorFacts

    def start(self, device: str, progress: Callable[[], None]) -> None: ...

    def logits(self, inputs: list[list[int]]) -> Floats:
        """Of the inputs' tokens, end to end: [tokens, labels]."""


class Native:
    def __init__(
        self, tensors: checkpoint.Checkpoint, found: Description, config: dict[str, Any]
    ) -> None:
        digests: list[bytes] = []

        def build(ops: Ops) -> tuple[bert.Encoder, Any]:
            weights = bert.weights_of(tensors, ops)
            built = bert.Encoder(weights, found.config), weights.linear("classifier").base
            digests.extend(weights.digests.values())
            return built

        self._placed = Placed(build, config, found.gpus)
        self._encoder, self._head = self._placed.on_cpu
        self._progress: Callable[[], None] = lambda: None
        self.facts = AnnotatorFacts(
            zlib.crc32(b"".join(digests)), bool(self._placed.kernels), found.gpus
        )

    def start(self, device: str, progress: Callable[[], None]) -> None:
        (self._encoder, self._head), self._progress = self._placed.on(device), progress

    def logits(self, inputs: list[list[int]]) -> Floats:
        return self._encoder.ops.host(self._head(self._encoder(inputs, self._progress)))


class OnTransformers:
    def __init__(self, model: Any, gpus: int) -> None:
        from seqserve.stages import pretrained

        self._model = model
        self.facts = AnnotatorFacts(pretrained.checksum(model), False, gpus)

    def start(self, device: str, progress: Callable[[], None]) -> None:
        from seqserve.stages import pretrained

        pretrained.report_each_layer(self._model.to(device), progress)

    def logits(self, inputs: list[list[int]]) -> Floats:
        from seqserve.stages import pretrained

        found: dict[int, Floats] = {}
        padding = self._model.config.pad_token_id or 0
        for batch in pretrained.batches_by_length(inputs, sum(map(len, inputs))):
            ids, mask = pretrained.pad([inputs[i] for i in batch], padding, self._model.device)
            logits = self._model(input_ids=ids, attention_mask=mask).logits.float().cpu().numpy()
            found |= {i: rows[: len(inputs[i])] for i, rows in zip(batch, logits, strict=True)}
        return np.concatenate([found[i] for i in range(len(inputs))])


def load(config: dict[str, Any]) -> tuple[Description, Network]:
    folder, may_be_native = config["folder"], config.get("engine") != "transformers"
    obstacle = ""
    if may_be_native and kernel_ops.find_kernels(config.get("kernels", "auto")):
        try:
            if light := _load_without_torch(folder, config):
                return light
        except Exception as error:  # transformers loads it, or says why not
            obstacle = one_line(error)
    import transformers

    from seqserve.stages import pretrained

    model = pretrained.load_model(transformers.AutoModelForTokenClassification, folder)
    sized = model.config.to_dict() | {"vocab_size": len(model.get_input_embeddings().weight)}
    found = _describe(folder, sized, pretrained.positions(model, model.config))
    if obstacle:
        print(ON_TORCH.format(obstacle), file=sys.stderr)
    if may_be_native and bert.is_known(found.config):
        return found, Native(checkpoint.from_tensors(model.state_dict()), found, config)
    return found, OnTransformers(model, found.gpus)


def _load_without_torch(folder: str, config: dict[str, Any]) -> tuple[Description, Network] | None:
    tensors = checkpoint.from_safetensors(Path(folder))
    if not tensors or not bert.is_known(json.loads(Path(folder, "config.json").read_bytes())):
        return None
    found = Description(*described("annotate", [folder], lambda: _unloaded(folder)))
    return None if uses_gpu(config, found.gpus) else (found, Native(tensors, found, config))


def _unloaded(folder: str) -> Description:
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False).to_dict()
    return _describe(
        folder, config, config["max_position_embeddings"] - bert.first_position(config)
    )


def _describe(folder: str, config: dict[str, Any], positions: int | None) -> Description:
    from seqserve.stages.pretrained_tokenizer import input_limit, load_tokenizer
    from seqserve.workers.child.device import count_gpus

    tokenizer = load_tokenizer(folder)
    if (backend := getattr(tokenizer, "backend_tokenizer", None)) is None:
        raise StartError(f"the tokenizer in {folder} cannot give offsets")
    limit = input_limit(positions, tokenizer)
    return Description(config, backend.to_str(), limit, tokenizer.unk_token_id or 0, count_gpus())
