"""A model as it is found: what transformers says of it, and a way to its tensors."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from seqserve.contract.generation import Description, GeneratorConfig
from seqserve.formats.adapter_folder import AdapterFolder
from seqserve.formats.genie_folder import GenieFolder
from seqserve.stages.descriptions import described
from seqserve.stages.generate.model.architectures import FAMILIES
from seqserve.stages.layers import checkpoint, lora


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


def load(config: GeneratorConfig) -> Source:
    """Any model, by transformers."""
    from seqserve.stages.generate import describe

    model, description = describe.loaded(config)
    return Source(description, checkpoint.from_tensors(model.state_dict()), model)


def open_without_torch(folder: str, tokenizer: str | None) -> Source | None:
    """With neither torch nor transformers left in this process: they take 300 MiB.

    None for a model that only `load` can open.
    """

    def description() -> Description:
        from seqserve.stages.generate import describe

        return describe.unloaded(folder, tokenizer or folder)

    if GenieFolder.find(folder) or not (tensors := checkpoint.from_safetensors(Path(folder))):
        return None
    if json.loads(Path(folder, "config.json").read_bytes()).get("model_type") not in FAMILIES:
        return None
    found = Description(*described("generate", [folder, tokenizer or folder], description))
    if "folder" in found.tokenizer:  # the note may be from another folder with the same files
        found.tokenizer["folder"] = tokenizer or folder
    return Source(found, tensors)
