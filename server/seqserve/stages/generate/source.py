"""A model as it is found: what transformers says of it, and a way to its tensors."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from seqserve.formats.adapter_folder import AdapterFolder
from seqserve.formats.genie_folder import GenieFolder
from seqserve.stages.aside import ask_aside
from seqserve.stages.generate.model import checkpoint, lora
from seqserve.stages.generate.model.architectures import FAMILIES


class Description(NamedTuple):
    """Plain JSON."""

    config: dict[str, Any]
    generation: dict[str, Any]
    tokenizer: dict[str, Any]  # as in ModelFacts
    written: str | None
    hello: list[int]
    input_vocabulary: int
    output_vocabulary: int
    encoder_positions: int | None
    decoder_positions: int | None
    input_tokens: int
    gpus: int


@dataclass
class Source:
    description: Description
    checkpoint: checkpoint.Checkpoint
    model: Any = None  # transformers', if it was loaded
    adapters: dict[str, lora.Adapter] = field(default_factory=dict)

    def adapt(self, merged: str | None, named: dict[str, str]) -> None:
        """These are folders. The first becomes part of the weights."""
        if merged:
            adapter = lora.read(AdapterFolder(merged), self.checkpoint)
            changed = lora.merged(self.checkpoint, adapter)
            if self.model is None:
                self.checkpoint = changed
            for name, module in self.model.named_modules() if self.model else ():
                if checkpoint.short(name) in adapter:
                    values = changed[f"{checkpoint.short(name)}.weight"]()
                    module.weight.copy_(module.weight.new_tensor(values))
        for name, folder in named.items():
            self.adapters[name] = lora.read(AdapterFolder(folder, name), self.checkpoint)

    @property
    def config(self) -> Any:
        return SimpleNamespace(**self.description.config)


def load(config: dict[str, Any]) -> Source:
    """Any model, by transformers."""
    from seqserve.stages.generate import describe

    model, description = describe.loaded(config)
    return Source(description, checkpoint.from_tensors(model.state_dict()), model)


def open_lightly(folder: str, tokenizer: str | None) -> Source | None:
    """With neither torch nor transformers left in this process: they take 300 MiB.

    None if that cannot be done. `load` then either can, or says what is wrong.
    """

    def description() -> Description:
        from seqserve.stages.generate import describe

        return describe.unloaded(folder, tokenizer or folder)

    try:
        kind = json.loads(Path(folder, "config.json").read_bytes())["model_type"]
        tensors = checkpoint.from_safetensors(Path(folder))
        if kind not in FAMILIES or not tensors or GenieFolder.find(folder):
            return None
        return Source(Description(*ask_aside(description)), tensors)
    except Exception:
        return None
