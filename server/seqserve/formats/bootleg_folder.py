"""A folder with Bootleg's config and checkpoint. The front reads it too, so no torch here."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml

from seqserve.contract.errors import StartError, one_line


class BootlegFolder:
    def __init__(self, folder: str) -> None:
        self.path = Path(folder)
        file = self.path / "bootleg_config.yaml"
        try:
            self.config = yaml.safe_load(file.read_bytes())
        except (OSError, yaml.YAMLError) as error:
            raise StartError(f"Cannot read {file}: {one_line(error)}") from None
        if not isinstance(self.config, dict):
            raise StartError(f"{file} is not a Bootleg config")

    @property
    def is_1_0(self) -> bool:
        """It is another network than 1.1.0's, with tables of learned embeddings."""
        return bool(self.get("data_config.ent_embeddings") or self.get("model_config.attn_class"))

    def get(self, key: str, default: Any = None) -> Any:
        value = self.config
        for step in key.split("."):
            value = value.get(step) if isinstance(value, dict) else None
        return default if value is None else value

    @property
    def checkpoint(self) -> Path:
        """The config's own path is from the machine that trained it, so only its name counts."""
        named = self.path / Path(self.get("emmental.model_path", "")).name
        return named if named.is_file() else self.path / "bootleg_wiki.pth"

    @property
    def bert(self) -> str:
        """A folder, or a hub id."""
        name = self.get("data_config.word_embedding.bert_model", "bert-base-uncased")
        beside = [path for path in (self.path / name, self.path / Path(name).name) if path.is_dir()]
        return str(beside[0]) if beside else str(name)

    def embeddings(self, wanted: bool) -> Path | None:
        file = self.path / "entity_embeddings.npy"
        return file if wanted and file.exists() else None
