"""Bootleg 1.0.5, which genienlp pins: another network, which decides a text's mentions together."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any, Iterator
from unittest import mock

from seqserve.contract.errors import StartError
from seqserve.contract.mention import Mention
from seqserve.stages.annotate.bootleg.package import PackageStage, without_markers


class Package10Stage(PackageStage):
    version = "1.0."

    def _load(self, scratch: str) -> None:
        from bootleg.end2end.bootleg_annotator import BootlegAnnotator
        from transformers import BertConfig, BertModel, BertTokenizer

        from seqserve.formats.bootleg_folder import BootlegFolder
        from seqserve.stages.annotate.bootleg.checkpoint import module_names

        folder, database = BootlegFolder(self.config["folder"]), Path(self.config["catalog"])
        if "bert" not in module_names(folder.checkpoint):
            raise StartError(f"{folder.checkpoint} is not a checkpoint of Bootleg 1.0")
        settings = folder.config
        data = settings.setdefault("data_config", {})
        data.update(
            entity_dir=str(database), emb_dir=str(database), overwrite_preprocessed_data=False
        )
        data.update(alias_cand_map="alias2qids.json")
        data.setdefault("word_embedding", {}).update(cache_dir=scratch)
        run = {"model_path": str(folder.checkpoint), "log_path": scratch, "dataparallel": False}
        settings.setdefault("emmental", {}).update(run, device=-1, distributed_backend="gloo")

        # BERT's name is part of the prepared files' names, so it cannot be set to the local folder.
        bert, read_tokenizer = self.config["bert"], BertTokenizer.from_pretrained

        def untrained(_: str, **__: object) -> Any:  # the checkpoint has its weights
            return BertModel(BertConfig.from_pretrained(bert))

        def tokenizer(_: str, **options: Any) -> Any:
            return read_tokenizer(bert, **options)

        with contextlib.ExitStack() as stack:
            data["entity_prep_dir"] = stack.enter_context(_prepared(database, folder.checkpoint))
            stack.enter_context(mock.patch.object(BertModel, "from_pretrained", untrained))
            stack.enter_context(mock.patch.object(BertTokenizer, "from_pretrained", tokenizer))
            lengths = self.config["alias_words"]
            self._bootleg = BootlegAnnotator(settings, -1, *lengths, cache_dir=scratch)
        types = database / "type_mappings/wiki/qid2typenames.json"
        self._type_names = json.loads(types.read_bytes()) if types.exists() else {}

    def annotate(self, texts: list[str]) -> list[list[Mention]]:
        found: list[list[Mention]] = [[] for _ in texts]
        windows = [(n, *one) for n, text in enumerate(texts) for one in self._windows(text)]
        if windows:
            labels = self._bootleg.label_mentions(extracted_examples=[own for _, _, own in windows])
            rows = zip(windows, labels["spans"], labels["cands"], labels["cand_probs"])
            for (number, words, _), *row in rows:
                for (first, end), ids, shares in zip(*row):
                    span = words[first][0], words[end - 1][1]
                    found[number] += self._readings(texts[number], span, ids, shares.tolist())
        return found

    def _types_of(self, id_: str) -> tuple[str, ...]:
        return tuple(self._type_names.get(id_) or ())

    def _windows(self, text: str) -> Iterator[tuple[list[tuple[int, int]], dict[str, Any]]]:
        """Each with its words' offsets, and small enough that Bootleg does not split it.

        Where it splits a text, it gives the later parts' mentions the first part's candidates.
        """
        from bootleg.end2end.extract_mentions import find_aliases_in_sentence_tag

        shown = [
            word.lower() if self.config["lowers"] else word
            for word in without_markers(text).split()
        ]
        offsets, bootleg = [word.span() for word in re.finditer(r"\S+", text)], self._bootleg
        found = bootleg.extract_mentions(" ".join(shown), find_aliases_in_sentence_tag)
        mentions = {span[0]: (*span, *rest) for span, *rest in zip(*map(found.get, _OF_A_MENTION))}
        limits = bootleg.config.data_config
        start = at = tokens = 0
        own: list[Any] = []
        while start < len(shown):
            end = mentions[at][1] if at in mentions else at + 1
            more = len(bootleg.tokenizer.tokenize(" ".join(shown[at:end])))
            is_full = (
                tokens + more > limits.max_seq_len
                or len(own) + (at in mentions) > limits.max_aliases
            )
            if at < len(shown) and not is_full:
                own += [mentions[at]] if at in mentions else []
                at, tokens = end, tokens + more
                continue
            if own:
                example: dict[str, Any] = {"sentence": " ".join(shown[start:at])}
                example["spans"] = [[one[0] - start, one[1] - start] for one in own]
                example.update(aliases=[one[2] for one in own], cands=[one[3] for one in own])
                yield offsets[start:at], example
            start = at = at if at > start else end  # one word may be longer than a window
            own, tokens = [], 0


_OF_A_MENTION = ("spans", "aliases", "cands")


@contextlib.contextmanager
def _prepared(database: Path, checkpoint: Path) -> Iterator[str]:
    """A folder for the tables that Bootleg derives. The database's own may be read-only."""
    from seqserve.stages.annotate.bootleg.checkpoint import check_harmless

    files = sorted(path for path in (checkpoint, *database.rglob("*")) if path.is_file())
    state = repr([(path, path.stat().st_size, path.stat().st_mtime_ns) for path in files])
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    kept = Path(root, "seqserve", "bootleg-prep-1", hashlib.sha256(state.encode()).hexdigest())
    if kept.is_dir():
        yield str(kept)
        return
    kept.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(dir=kept.parent))
    try:
        # It opens the alias table for writing, so that one is made again.
        for path in (one for one in files if one.parent == database / "prep"):
            if not path.name.startswith("alias2entity_table"):
                check_harmless(path)
                (scratch / path.name).symlink_to(path)
        yield str(scratch)
        with contextlib.suppress(OSError):  # another replica was first
            scratch.rename(kept)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
