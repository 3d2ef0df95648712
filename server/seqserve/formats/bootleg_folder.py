"""Reads a Bootleg model's config, and finds the files that belong to it.

The front reads it too, so this does not import torch.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml

from seqserve.contract.errors import StartError, one_line


class BootlegFolder:
    """A folder with Bootleg's config and checkpoint. Raises StartError if the config is bad."""

    def __init__(self, folder: str) -> None:
        self.path = Path(folder)
        file = self.path / "bootleg_config.yaml"
        try:
            self.config = yaml.safe_load(file.read_bytes())
        except (OSError, yaml.YAMLError) as error:
            raise StartError(f"Cannot read {file}: {one_line(error)}") from None
        if not isinstance(self.config, dict):
            raise StartError(f"{file} is not a Bootleg config")

    def get(self, key: str, default: Any = None) -> Any:
        """Return the config's value at a dotted key, or `default` if it is absent or null."""
        value = self.config
        for name in key.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        return default if value is None else value

    @property
    def is_1_0(self) -> bool:
        """Whether it is Bootleg 1.0's network, which unlike 1.1.0's has learned embeddings."""
        return bool(self.get("data_config.ent_embeddings") or self.get("model_config.attn_class"))

    @property
    def checkpoint(self) -> Path:
        """The file of weights."""
        # The config has a path on the machine that trained it, so only the file's name is of use.
        configured = self.path / Path(self.get("emmental.model_path", "")).name
        return configured if configured.is_file() else self.path / "bootleg_wiki.pth"

    @property
    def bert(self) -> str:
        """The BERT that it was trained from: a copy in this folder, or else the config's name."""
        name = self.get("data_config.word_embedding.bert_model", "bert-base-uncased")
        for path in (self.path / name, self.path / Path(name).name):
            if path.is_dir():
                return str(path)
        return str(name)

    def embeddings(self, is_enabled: bool) -> Path | None:
        """Return the file of precomputed entity embeddings, if they are enabled and it exists."""
        file = self.path / "entity_embeddings.npy"
        return file if is_enabled and file.exists() else None
