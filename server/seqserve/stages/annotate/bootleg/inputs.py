"""The token ids of a mention's context and of an entity, exactly as Bootleg was trained on them."""

import re
from collections.abc import Sequence

import tokenizers
import transformers

from seqserve.catalog.entity_db import EntityDb
from seqserve.formats.bootleg_folder import BootlegFolder
from seqserve.stages.pretrained_tokenizer import load_tokenizer

MARKERS = ("[ent_start]", "[ent_end]", "[ent_desc]", "[ent_kg]", "[ent_type]")
SIDE_CHARS = 10_240
# How tokenizers tidied decoded text in 2022, in its order. Today's does it a token at a time.
_TIDYING = (
    (" ##", ""),
    *((f" {mark}", mark) for mark in ".?!,"),
    (" ' ", "'"),
    (" n't", "n't"),
    (" 'm", "'m"),
    (" do not", " don't"),
    *((f" {ending}", ending) for ending in ("'s", "'ve", "'re")),
)


class Inputs:
    def __init__(self, folder: BootlegFolder, bert: str, database: EntityDb) -> None:
        self._get = folder.get
        self._database = database
        uncased = "uncased" in self._get("data_config.word_embedding.bert_model", "uncased")
        config = transformers.BertConfig.from_pretrained(bert)
        loaded = load_tokenizer(bert, config=config, do_lower_case=uncased)
        self.padding: int = loaded.pad_token_id
        self._marked = loaded.backend_tokenizer
        self._marked.no_padding()
        self._marked.no_truncation()
        self._plain = tokenizers.Tokenizer.from_str(self._marked.to_str())
        self._plain.encode_special_tokens = True  # a caller's "[ent_start]" is text
        self._marked.add_special_tokens(list(MARKERS))
        self.vocabulary: int = self._marked.get_vocab_size()
        self.entity_length: int = self._get("data_config.max_ent_len", 128)

    def context(self, text: str, start: int, end: int) -> list[int]:
        window = self._get("data_config.max_seq_window_len", 64)
        left, mention, right = (
            self._plain.encode(part, add_special_tokens=False).tokens
            for part in (
                text[max(0, start - SIDE_CHARS) : start],
                text[start:end],
                text[end : end + SIDE_CHARS],
            )
        )
        # The shorter side gets up to half of the window, and the other side the rest.
        if len(left) < len(right):
            before = min(len(left), window // 2)
        else:
            before = min(len(left), window - min(len(right), window // 2))
        after = window - before if len(left) < len(right) else window // 2
        pieces = [*left[len(left) - before :], MARKERS[0], *mention, MARKERS[1], *right[:after]]
        decoded = " ".join(pieces)
        for old, new in _TIDYING:
            decoded = decoded.replace(old, new)
        return self._encode(decoded, self._get("data_config.max_seq_len", 128))

    def entity(self, id_: str) -> list[int]:
        database = self._database
        entity = database.entity(id_)
        parts = [re.sub(r"\(.*\)", "", entity.title or "")]
        if self._get("data_config.entity_type_data.use_entity_types"):
            most = self._get("data_config.entity_type_data.max_ent_type_len", 20)
            parts.append(_listed(entity.types, "[ent_type]", most))
        if self._get("data_config.entity_kg_data.use_entity_kg"):
            relations = database.relations.get(id_, ())
            facts = [f"{r} {database.titles[o]}" for r, o in relations if o in database.titles]
            most = self._get("data_config.entity_kg_data.max_ent_kg_len", 60)
            parts.append(_listed(facts, "[ent_kg]", most))
        if self._get("data_config.use_entity_desc", True):
            parts.append(f"[ent_desc] {entity.description}")
        return self._encode(" ".join(parts), self.entity_length)

    def _encode(self, text: str, limit: int) -> list[int]:
        *ids, last = self._marked.encode(text).ids
        return [*ids[: limit - 1], last]


def _listed(items: Sequence[str], marker: str, most_words: int) -> str:
    """As many as fit, markers counted, but at least one. An empty list leaves its marker."""
    kept: list[str] = []
    for item in items:
        more = [marker, *item.split()]
        if kept and len(kept) + len(more) > most_words:
            break
        kept += more
    return " ".join(kept or [marker])
