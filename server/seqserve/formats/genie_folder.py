"""A genienlp model folder. Its config.json holds training arguments, named as in their era."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqserve.contract.errors import StartError, one_line

_ANNOTATORS = {"bootleg": "bootleg", "naive": "catalog"}


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise StartError(f"Cannot read {path}: {one_line(error)}") from None


@dataclass(frozen=True)
class GenieFolder:
    path: Path
    config: dict[str, Any]

    @classmethod
    def find(cls, model: str) -> "GenieFolder | None":
        path = Path(model).expanduser()
        config = read_json(path / "config.json") if (path / "config.json").is_file() else None
        if not isinstance(config, dict) or "model_type" in config or "model" not in config:
            return None
        if config["model"] != "TransformerSeq2Seq":
            raise StartError(
                f"{path} is genienlp's {config['model']}. seqserve runs only TransformerSeq2Seq"
            )
        return cls(path, config)

    def get(self, key: str, default: Any = None) -> Any:
        return default if self.config.get(key) is None else self.config[key]

    def locate(self, name: str) -> Path | None:
        """genienlp reads a path in its config from the working directory. We also look here."""
        places = (Path(name), self.path / name, self.path.resolve().parent / name)
        return next((place for place in places if place.exists()), None)

    @property
    def base(self) -> str:
        """The folder or hub id whose config gives the architecture."""
        name = str(self.get("pretrained_model", ""))
        return str(self.locate(name) or name)

    @property
    def is_july(self) -> bool:
        return "add_entities_to_text" not in self.config

    @property
    def entity_style(self) -> str:
        style = self.get("add_types_to_text" if self.is_july else "add_entities_to_text")
        return style if self.get("do_ned") and style in ("append", "insert") else "off"

    @property
    def max_qids(self) -> int:
        return int(self.get("max_qids_per_entity", 1))

    def settings(self, given: dict[str, Any]) -> dict[str, Any]:
        """The defaults that this model implies."""
        if self.entity_style == "off":
            return {}
        method = self.get("ned_retrieve_method", "bootleg")
        annotator = given.get("annotator") or _ANNOTATORS.get(method)
        if annotator is None:
            raise StartError(
                f"{self.path} has ned_retrieve_method {method}, and an oracle needs the answer"
            )
        database = given.get("database_dir") or self.locate(self.get("database_dir", "database"))
        if not database:
            if annotator in ("catalog", "bootleg") and not given.get("catalog"):
                raise StartError(f"{self.path} was trained with entities. Set database_dir")
            return {"annotator": annotator}
        found = {"annotator": annotator, "database_dir": str(database), "catalog": str(database)}
        if annotator.startswith("bootleg"):
            found["annotator_model"] = str(Path(database, self.get("bootleg_model", "")))
        return found
