"""Opens a model's folder: what transformers says about the model, and access to its tensors.

transformers can load any model. A model that the native engine knows, in safetensors, can also be
opened in a way that leaves neither torch nor transformers in this process, which saves 300 MiB.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from seqserve.contract.generation import GeneratorConfig, GeneratorDescription
from seqserve.formats.adapter_folder import AdapterFolder
from seqserve.formats.genie_folder import GenieFolder
from seqserve.stages.descriptions import describe_with_cache
from seqserve.stages.generate.model.architectures import ARCHITECTURES
from seqserve.stages.layers import lora
from seqserve.stages.layers.checkpoint import (
    Checkpoint,
    from_safetensors,
    from_tensors,
    without_model_prefix,
)


@dataclass
class ModelSource:
    """All that an engine is built from."""

    description: GeneratorDescription
    checkpoint: Checkpoint
    model: Any = None  # transformers' model, if transformers loaded it
    adapters: dict[str, lora.Adapter] = field(default_factory=dict)

    @property
    def config(self) -> Any:
        """The model's config, with its keys as attributes."""
        return SimpleNamespace(**self.description.config)

    def merge_adapter(self, folder: str) -> None:
        """Add a LoRA adapter into the weights."""
        adapter = lora.read_adapter(AdapterFolder(folder), self.checkpoint)
        merged = lora.merge(self.checkpoint, adapter)
        if self.model is None:
            self.checkpoint = merged
            return
        # The checkpoint reads the model's tensors, so changing those changes both.
        for full_name, module in self.model.named_modules():
            name = without_model_prefix(full_name)
            if name in adapter:
                module.weight.copy_(module.weight.new_tensor(merged[f"{name}.weight"]()))

    def load_adapters(self, folder_by_name: dict[str, str]) -> None:
        """Read the LoRA adapters that jobs may ask for by name."""
        for name, folder in folder_by_name.items():
            self.adapters[name] = lora.read_adapter(AdapterFolder(folder, name), self.checkpoint)


def load_with_torch(config: GeneratorConfig) -> ModelSource:
    """Load any model, through transformers."""
    from seqserve.stages.generate.describe import load_and_describe

    model, description = load_and_describe(config)
    return ModelSource(description, from_tensors(model.state_dict()), model)


def open_without_torch(folder: str, tokenizer_folder: str | None) -> ModelSource | None:
    """Open a model for the native engine, or return None if only `load_with_torch` can open it."""
    if GenieFolder.find(folder):
        return None
    checkpoint = from_safetensors(Path(folder))
    if not checkpoint:
        return None
    model_type = json.loads(Path(folder, "config.json").read_bytes()).get("model_type")
    if model_type not in ARCHITECTURES:
        return None
    tokenizer_folder = tokenizer_folder or folder

    def describe_in_subprocess() -> GeneratorDescription:
        from seqserve.stages.generate.describe import describe_from_configs

        return describe_from_configs(folder, tokenizer_folder)

    fields = describe_with_cache("generate", [folder, tokenizer_folder], describe_in_subprocess)
    description = GeneratorDescription(*fields)
    if "folder" in description.tokenizer:
        # The cached description may come from another folder that has the same files.
        description.tokenizer["folder"] = tokenizer_folder
    return ModelSource(description, checkpoint)
