"""Reads the folder of a model that genienlp trained.

Its config.json is not a transformers config. It holds the arguments of the training run, under the
names that they had in that version of genienlp.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqserve.contract.errors import StartError
from seqserve.formats.json_file import read_json
from seqserve.formats.paths import real_path

# Our annotator for each of genienlp's values of ned_retrieve_method. The others are oracles.
_ANNOTATORS = {"bootleg": "bootleg", "naive": "catalog"}


@dataclass(frozen=True)
class GenieFolder:
    """A genienlp model's folder, and its training arguments."""

    path: Path
    config: dict[str, Any]

    @classmethod
    def find(cls, model: str) -> "GenieFolder | None":
        """Return the folder that the `model` setting names, or None if it is not genienlp's.

        Raises StartError for a kind of genienlp model that is not served.
        """
        path = Path(model).expanduser()
        if not (path / "config.json").is_file():
            return None
        config = read_json(path / "config.json")
        if not isinstance(config, dict) or "model_type" in config or "model" not in config:
            return None
        if config["model"] != "TransformerSeq2Seq":
            raise StartError(
                f"{path} is genienlp's {config['model']}. seqserve runs only TransformerSeq2Seq"
            )
        return cls(path, config)

    def get(self, key: str, default: Any = None) -> Any:
        """Return a training argument, or `default` if it is absent or null."""
        value = self.config.get(key)
        return default if value is None else value

    def locate(self, name: str) -> Path | None:
        """Find a path that the config names.

        genienlp looks only in the working directory. This also looks in and beside the folder.
        """
        for candidate in (Path(name), self.path / name, real_path(self.path).parent / name):
            if candidate.exists():
                return candidate
        return None

    @property
    def base(self) -> str:
        """The folder or hub id of the pretrained model, whose config gives the architecture."""
        name = str(self.get("pretrained_model", ""))
        return str(self.locate(name) or name)

    @property
    def is_july_2021(self) -> bool:
        """Whether it is from July 2021's genienlp, whose arguments and input format differ."""
        return "add_entities_to_text" not in self.config

    @property
    def entity_style(self) -> str:
        """How the model reads entities: "append", "insert" or "off"."""
        style = self.get("add_types_to_text" if self.is_july_2021 else "add_entities_to_text")
        return style if self.get("do_ned") and style in ("append", "insert") else "off"

    @property
    def max_qids(self) -> int:
        """The most candidate entities that are written for one mention."""
        return int(self.get("max_qids_per_entity", 1))

    def settings(self, explicit: dict[str, Any]) -> dict[str, Any]:
        """Return the defaults for our settings that the model's training implies.

        `explicit` has the settings that the user gave. Raises StartError if the model needs
        entities and there is no way to find them.
        """
        if self.entity_style == "off":
            return {}
        method = self.get("ned_retrieve_method", "bootleg")
        annotator = explicit.get("annotator") or _ANNOTATORS.get(method)
        if annotator is None:
            raise StartError(
                f"{self.path} has ned_retrieve_method {method}, and an oracle needs the answer"
            )
        defaults = {"annotator": annotator}

        database = explicit.get("database_dir") or self.locate(self.get("database_dir", "database"))
        if database:
            defaults["database_dir"] = str(database)
            defaults["catalog"] = str(database)
            if "bootleg" in str(annotator):
                defaults["annotator_model"] = str(Path(database, self.get("bootleg_model", "")))
        elif annotator in ("catalog", "bootleg") and not explicit.get("catalog"):
            raise StartError(f"{self.path} was trained with entities. Set database_dir")
        return defaults
