"""The `bootleg-package` annotator, which runs the real Bootleg 1.1.0 under its own interpreter.

That is Python 3.8. The package and its libraries are imported only after a check that they are
there, so that a wrong interpreter gets a clear message.
"""

from __future__ import annotations

import importlib.metadata
import importlib.util
import logging
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any, Callable, Sequence

from seqserve.contract.errors import StartError
from seqserve.contract.mention import Mention
from seqserve.stages.annotate.annotator import Annotator
from seqserve.stages.annotate.stage import AnnotateStage

CPU_DEVICE = -1  # as Bootleg numbers devices

_PADDING_ID = "-1"  # it fills up a short list of candidates
_NO_CANDIDATE = "NC"
_SPECIAL_TOKEN = re.compile(r"\[(ent_\w+|UNK|SEP|CLS|PAD|MASK)\]")


def escape_special_tokens(text: str) -> str:
    """Turn `[SEP]` into `(SEP)`, or Bootleg would take it for its own. The offsets stay valid."""
    return _SPECIAL_TOKEN.sub(r"(\1)", text)


class PackageStage(AnnotateStage):
    """Wraps the package's `BootlegAnnotator`, offline and on a CPU.

    A span gets a mention for each of its best candidates. The config's `readings` says how many.
    """

    version_prefix = "1.1."
    margin_chars = 600
    piece_chars = 1000  # its time grows with the square of a text's mentions

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self._check_interpreter()
        os.environ.update(TRANSFORMERS_OFFLINE="1", HF_HUB_OFFLINE="1", CUDA_VISIBLE_DEVICES="")
        logging.disable()  # its log may quote a caller's text
        with tempfile.TemporaryDirectory() as scratch:
            self._load(scratch)

    def annotator(self, device: str, progress: Callable[[], None]) -> Annotator:
        """Have each of BERT's layers call `progress`. The stage is its own annotator."""
        for module in self._bootleg.model.modules():
            if type(module).__name__ == "BertLayer":
                module.register_forward_hook(lambda *_: progress())
        return self

    def annotate(self, texts: list[str]) -> list[list[Mention]]:
        """Return the mentions that the package finds in each text."""
        # Each value of the result is indexed by text, and then by mention.
        labels = self._bootleg.label_mentions([escape_special_tokens(text) for text in texts])
        mentions_by_text = []
        for text, spans, ids_by_span, probabilities_by_span in zip(
            texts, labels["char_spans"], labels["cands"], labels["cand_probs"]
        ):
            mentions: list[Mention] = []
            for span, ids, probabilities in zip(spans, ids_by_span, probabilities_by_span):
                mentions += self._best_mentions(text, span[0], span[1], ids, probabilities)
            mentions_by_text.append(mentions)
        return mentions_by_text

    def _check_interpreter(self) -> None:
        """Raise StartError unless this interpreter has the right Bootleg, and spaCy's model."""
        # Importing bootleg would download a spaCy model that is missing.
        spacy_model = os.environ.get("BOOTLEG_LANG_CODE", "en") + "_core_web_sm"
        for name in ("bootleg", spacy_model):
            if importlib.util.find_spec(name) is None:
                raise StartError(f"{sys.executable} has no {name}. See `make bootleg-env`")
        version = importlib.metadata.version("bootleg")
        if not version.startswith(self.version_prefix):
            raise StartError(
                f"{sys.executable} has Bootleg {version}, and this checkpoint needs "
                f"{self.version_prefix}x. See `make bootleg-env`"
            )

    def _load(self, scratch: str) -> None:
        """Load the model and its database. The package's logs and caches go into `scratch`."""
        from bootleg.end2end.bootleg_annotator import BootlegAnnotator
        from bootleg.symbols.type_symbols import TypeSymbols

        from seqserve.formats.bootleg_folder import BootlegFolder
        from seqserve.stages.annotate.bootleg.checkpoint import read_encoders

        folder = BootlegFolder(self.config["folder"])
        read_encoders(folder.checkpoint)  # a check: the package would unpickle whatever is in it
        if not os.path.isdir(folder.bert):
            raise StartError(f"put a copy of the BERT model {folder.bert} in {folder.path}")

        # The config's own paths are those of the machine that trained the model.
        bootleg_config = folder.config
        data_config = bootleg_config.setdefault("data_config", {})
        data_config["entity_dir"] = self.config["catalog"]
        data_config.setdefault("word_embedding", {}).update(
            bert_model=folder.bert, cache_dir=scratch
        )
        bootleg_config.setdefault("emmental", {}).update(
            model_path=str(folder.checkpoint),
            log_path=scratch,
            dataparallel=False,
            device=CPU_DEVICE,
        )
        embeddings = folder.embeddings(self.config["embeddings"])
        self._bootleg = BootlegAnnotator(
            bootleg_config,
            CPU_DEVICE,
            cache_dir=scratch,
            entity_emb_file=str(embeddings) if embeddings else None,
        )

        types_dir = Path(
            self.config["catalog"],
            folder.get("data_config.entity_type_data.type_symbols_dir", "type_mappings/wiki"),
        )
        self._types = TypeSymbols.load_from_cache(str(types_dir)) if types_dir.is_dir() else None

    def _best_mentions(
        self, text: str, start: int, end: int, ids: Sequence[str], probabilities: Sequence[float]
    ) -> list[Mention]:
        """Return a mention for each of a span's best candidates, the likeliest first."""
        written = text[start:end]  # the package's spans can take in white space
        start, end = end - len(written.lstrip()), start + len(written.rstrip())
        candidates = [
            (entity_id, probability)
            for entity_id, probability in zip(ids, probabilities)
            if entity_id != _PADDING_ID
        ]
        candidates.sort(key=lambda candidate: -candidate[1])
        mentions = []
        for entity_id, probability in candidates[: self.config.get("readings", 1)]:
            if entity_id == _NO_CANDIDATE:
                mentions.append(Mention(start, end, probability=probability))
            else:
                title = self._bootleg.entity_db.get_title(entity_id)
                types = self._types_of(entity_id)
                mentions.append(Mention(start, end, entity_id, title, types, probability))
        return mentions

    def _types_of(self, entity_id: str) -> tuple[str, ...]:
        return tuple(self._types.get_types(entity_id)) if self._types else ()
