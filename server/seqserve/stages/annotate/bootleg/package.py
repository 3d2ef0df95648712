"""The `bootleg-package` annotator: the real package, under the interpreter that has it."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import logging
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any, Callable

from seqserve.contract.errors import StartError
from seqserve.contract.mention import Mention
from seqserve.stages.annotate.engine import Annotator
from seqserve.stages.annotate.stage import AnnotateStage

_MARKER = re.compile(r"\[(ent_\w+|UNK|SEP|CLS|PAD|MASK)\]")


def without_markers(text: str) -> str:
    """Bootleg would take these for its own. The length stays, and so do the offsets."""
    return _MARKER.sub(r"(\1)", text)


class PackageStage(AnnotateStage):
    version = "1.1."
    margin_chars = 600
    piece_chars = 1000  # its time grows with the square of a text's mentions

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        # Importing bootleg would download a spaCy model that is missing.
        for name in ("bootleg", os.environ.get("BOOTLEG_LANG_CODE", "en") + "_core_web_sm"):
            if importlib.util.find_spec(name) is None:
                raise StartError(f"{sys.executable} has no {name}. See `make bootleg-env`")
        if not (found := importlib.metadata.version("bootleg")).startswith(self.version):
            raise StartError(
                f"{sys.executable} has Bootleg {found}, and this checkpoint needs {self.version}x. "
                "See `make bootleg-env`"
            )
        os.environ.update(TRANSFORMERS_OFFLINE="1", HF_HUB_OFFLINE="1", CUDA_VISIBLE_DEVICES="")
        logging.disable()  # its log may quote a caller's text
        with tempfile.TemporaryDirectory() as scratch:
            self._load(scratch)

    def _load(self, scratch: str) -> None:
        from bootleg.end2end.bootleg_annotator import BootlegAnnotator
        from bootleg.symbols.type_symbols import TypeSymbols

        from seqserve.formats.bootleg_folder import BootlegFolder
        from seqserve.stages.annotate.bootleg.checkpoint import read_encoders

        folder = BootlegFolder(self.config["folder"])
        read_encoders(folder.checkpoint)  # the package would unpickle whatever is in it
        if not os.path.isdir(folder.bert):
            raise StartError(f"put a copy of the BERT model {folder.bert} in {folder.path}")
        settings = folder.config
        data = settings.setdefault("data_config", {})
        data["entity_dir"] = self.config["catalog"]
        data.setdefault("word_embedding", {}).update(bert_model=folder.bert, cache_dir=scratch)
        run = {"model_path": str(folder.checkpoint), "log_path": scratch, "dataparallel": False}
        settings.setdefault("emmental", {}).update(run, device=-1)
        embeddings = folder.embeddings(self.config["embeddings"])
        self._bootleg = BootlegAnnotator(
            settings, -1, cache_dir=scratch, entity_emb_file=embeddings and str(embeddings)
        )
        types = folder.get("data_config.entity_type_data.type_symbols_dir", "type_mappings/wiki")
        types = Path(self.config["catalog"], types)
        self._types = TypeSymbols.load_from_cache(str(types)) if types.is_dir() else None

    def annotator(self, device: str, progress: Callable[[], None]) -> Annotator:
        for module in self._bootleg.model.modules():
            if type(module).__name__ == "BertLayer":
                module.register_forward_hook(lambda *_: progress())
        return self

    def annotate(self, texts: list[str]) -> list[list[Mention]]:
        found = self._bootleg.label_mentions(list(map(without_markers, texts)))
        return [
            [mention for one in zip(*rows) for mention in self._readings(text, *one)]
            for text, *rows in zip(texts, found["char_spans"], found["cands"], found["cand_probs"])
        ]

    def _readings(self, text: str, span: Any, ids: list[str], shares: list[float]) -> list[Mention]:
        written = text[span[0] : span[1]]  # its spans can take in white space
        start, end = span[1] - len(written.lstrip()), span[0] + len(written.rstrip())
        ranked = sorted((p for p in zip(ids, shares) if p[0] != "-1"), key=lambda pair: -pair[1])
        readings = []
        for id_, share in ranked[: self.config.get("readings", 1)]:
            if id_ == "NC":
                readings.append(Mention(start, end, probability=share))
            else:
                title = self._bootleg.entity_db.get_title(id_)
                readings.append(Mention(start, end, id_, title, self._types_of(id_), share))
        return readings

    def _types_of(self, id_: str) -> tuple[str, ...]:
        return tuple(self._types.get_types(id_)) if self._types else ()
