"""Runs Bootleg 1.0.5, which genienlp pins, under its own interpreter.

Its network is another than 1.1.0's, and decides a text's mentions together. It counts spans in
words, which it splits at white space. When it cuts a long text up, it gives the later parts'
mentions the first part's candidates, so we cut each text into windows that it leaves whole.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any, Iterator, NamedTuple
from unittest import mock

from seqserve.contract.errors import StartError
from seqserve.contract.mention import Mention
from seqserve.stages.annotate.bootleg.package import (
    CPU_DEVICE,
    PackageStage,
    escape_special_tokens,
)


class _WordSpan(NamedTuple):
    """A mention that the package has found, at `words[start:end]` of a whole text."""

    start: int
    end: int
    alias: str
    candidate_ids: list[str]


class _TextWindow(NamedTuple):
    """A part of a text that is small enough for the package to take whole."""

    word_offsets: list[tuple[int, int]]  # each word's start and end in the whole text
    example: dict[str, Any]  # its words and mentions, as `label_mentions` takes them


class Package10Stage(PackageStage):
    """Wraps the `BootlegAnnotator` of Bootleg 1.0.5."""

    version_prefix = "1.0."

    def annotate(self, texts: list[str]) -> list[list[Mention]]:
        """Return the mentions that the package finds in each text."""
        mentions_by_text: list[list[Mention]] = [[] for _ in texts]
        windows = [
            (text_index, window)
            for text_index, text in enumerate(texts)
            for window in self._windows(text)
        ]
        if not windows:
            return mentions_by_text
        # Each value of the result is indexed by window, and then by mention.
        labels = self._bootleg.label_mentions(
            extracted_examples=[window.example for _, window in windows]
        )
        for (text_index, window), spans, ids_by_span, probabilities_by_span in zip(
            windows, labels["spans"], labels["cands"], labels["cand_probs"]
        ):
            for span, ids, probabilities in zip(spans, ids_by_span, probabilities_by_span):
                first_word, end_word = span
                start, _ = window.word_offsets[first_word]
                _, end = window.word_offsets[end_word - 1]
                mentions_by_text[text_index] += self._best_mentions(
                    texts[text_index], start, end, ids, probabilities.tolist()
                )
        return mentions_by_text

    def _load(self, scratch: str) -> None:
        from bootleg.end2end.bootleg_annotator import BootlegAnnotator

        from seqserve.formats.bootleg_folder import BootlegFolder
        from seqserve.stages.annotate.bootleg.checkpoint import module_names

        folder = BootlegFolder(self.config["folder"])
        database = Path(self.config["catalog"])
        if "bert" not in module_names(folder.checkpoint):
            raise StartError(f"{folder.checkpoint} is not a checkpoint of Bootleg 1.0")

        # The config's own paths are those of the machine that trained the model.
        bootleg_config = folder.config
        data_config = bootleg_config.setdefault("data_config", {})
        data_config.update(
            entity_dir=str(database),
            emb_dir=str(database),
            overwrite_preprocessed_data=False,
            alias_cand_map="alias2qids.json",
        )
        data_config.setdefault("word_embedding", {}).update(cache_dir=scratch)
        bootleg_config.setdefault("emmental", {}).update(
            model_path=str(folder.checkpoint),
            log_path=scratch,
            dataparallel=False,
            device=CPU_DEVICE,
            distributed_backend="gloo",
        )
        min_alias_words, max_alias_words = self.config["alias_words"]
        with _prep_folder(database, folder.checkpoint) as prep, _local_bert(self.config["bert"]):
            data_config["entity_prep_dir"] = prep
            self._bootleg = BootlegAnnotator(
                bootleg_config, CPU_DEVICE, min_alias_words, max_alias_words, cache_dir=scratch
            )

        types_file = database / "type_mappings/wiki/qid2typenames.json"
        self._types_by_id = json.loads(types_file.read_bytes()) if types_file.exists() else {}

    def _types_of(self, entity_id: str) -> tuple[str, ...]:
        return tuple(self._types_by_id.get(entity_id) or ())

    def _windows(self, text: str) -> Iterator[_TextWindow]:
        """Cut a text into windows, and yield those that have a mention."""
        words = escape_special_tokens(text).split()
        if self.config["lowers"]:
            words = [word.lower() for word in words]
        word_offsets = [word.span() for word in re.finditer(r"\S+", text)]
        span_at = self._find_spans(words)
        start = 0
        while start < len(words):
            end, spans = self._fill_window(words, span_at, start)
            if spans:
                example = {
                    "sentence": " ".join(words[start:end]),
                    "spans": [[span.start - start, span.end - start] for span in spans],
                    "aliases": [span.alias for span in spans],
                    "cands": [span.candidate_ids for span in spans],
                }
                yield _TextWindow(word_offsets[start:end], example)
            if end == start:  # this word or mention is too long for any window, so skip it
                end = span_at[start].end if start in span_at else start + 1
            start = end

    def _find_spans(self, words: list[str]) -> dict[int, _WordSpan]:
        """Return the mentions that the package finds, by the index of their first word."""
        from bootleg.end2end.extract_mentions import find_aliases_in_sentence_tag

        extracted = self._bootleg.extract_mentions(" ".join(words), find_aliases_in_sentence_tag)
        return {
            start: _WordSpan(start, end, alias, candidate_ids)
            for (start, end), alias, candidate_ids in zip(
                extracted["spans"], extracted["aliases"], extracted["cands"]
            )
        }

    def _fill_window(
        self, words: list[str], span_at: dict[int, _WordSpan], start: int
    ) -> tuple[int, list[_WordSpan]]:
        """Take words and whole mentions from `start` on, while they fit the package's limits.

        Returns the index after the last word taken, and the mentions.
        """
        limits = self._bootleg.config.data_config
        spans: list[_WordSpan] = []
        token_count = 0
        end = start
        while end < len(words):
            span = span_at.get(end)
            next_end = span.end if span else end + 1
            token_count += len(self._bootleg.tokenizer.tokenize(" ".join(words[end:next_end])))
            if token_count > limits.max_seq_len or (span and len(spans) >= limits.max_aliases):
                break
            if span:
                spans.append(span)
            end = next_end
        return end, spans


@contextlib.contextmanager
def _local_bert(bert_folder: str) -> Iterator[None]:
    """Make transformers load BERT's config and tokenizer from a folder, whatever name it is given.

    We cannot put the folder in Bootleg's config, since the name is part of the prep files' names.
    """
    from transformers import BertConfig, BertModel, BertTokenizer

    real_load_tokenizer = BertTokenizer.from_pretrained

    def load_model(_: str, **__: object) -> Any:
        return BertModel(BertConfig.from_pretrained(bert_folder))  # the checkpoint has its weights

    def load_tokenizer(_: str, **options: Any) -> Any:
        return real_load_tokenizer(bert_folder, **options)

    model_patch = mock.patch.object(BertModel, "from_pretrained", load_model)
    tokenizer_patch = mock.patch.object(BertTokenizer, "from_pretrained", load_tokenizer)
    with model_patch, tokenizer_patch:
        yield


@contextlib.contextmanager
def _prep_folder(database: Path, checkpoint: Path) -> Iterator[str]:
    """Yield a folder for the tables that Bootleg derives. The database's own may be read-only.

    If the block succeeds, the folder is kept in the user's cache, until one of the files changes.
    """
    from seqserve.stages.annotate.bootleg.checkpoint import check_harmless

    files = sorted(path for path in (checkpoint, *database.rglob("*")) if path.is_file())
    versions = repr([(path, path.stat().st_size, path.stat().st_mtime_ns) for path in files])
    cache_key = hashlib.sha256(versions.encode()).hexdigest()
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    cached = Path(cache_home, "seqserve", "bootleg-prep-1", cache_key)
    if cached.is_dir():
        yield str(cached)
        return
    cached.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(dir=cached.parent))
    try:
        # Reuse the tables that came with the database. Bootleg opens the alias table for writing,
        # so it has to make that one again.
        for path in files:
            if path.parent == database / "prep" and not path.name.startswith("alias2entity_table"):
                check_harmless(path)
                (scratch / path.name).symlink_to(path)
        yield str(scratch)
        with contextlib.suppress(OSError):  # another replica was first
            scratch.rename(cached)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
