"""Builds the token ids of a mention's context and of an entity, exactly as Bootleg trained on them.

A context is `the words before [ent_start] the mention [ent_end] the words after`. An entity is its
title, followed by whichever the config asks for of its types, its relations and its description,
each after a marker.
"""

import re
from collections.abc import Sequence

import tokenizers
import transformers

from seqserve.catalog.entity_db import EntityDb
from seqserve.formats.bootleg_folder import BootlegFolder
from seqserve.stages.pretrained_tokenizer import load_tokenizer

_MENTION_START = "[ent_start]"
_MENTION_END = "[ent_end]"
_DESCRIPTION = "[ent_desc]"
_RELATION = "[ent_kg]"
_TYPE = "[ent_type]"
_MARKERS = (_MENTION_START, _MENTION_END, _DESCRIPTION, _RELATION, _TYPE)  # in their ids' order

_MAX_SIDE_CHARS = 10_240  # no more than this is tokenized, on each side of a mention
_PARENTHESES = re.compile(r"\(.*\)")
# Bootleg decodes a context's tokens and encodes them again. These are the replacements by which
# tokenizers cleaned decoded text up in 2022, in their order. Today's version works token by token.
_CLEAN_UPS = (
    (" ##", ""),
    (" .", "."),
    (" ?", "?"),
    (" !", "!"),
    (" ,", ","),
    (" ' ", "'"),
    (" n't", "n't"),
    (" 'm", "'m"),
    (" do not", " don't"),
    (" 's", "'s"),
    (" 've", "'ve"),
    (" 're", "'re"),
)


class BootlegInputs:
    """Tokenizes for Bootleg's two encoders, by the `data_config` of the model's folder."""

    def __init__(self, folder: BootlegFolder, bert_folder: str, database: EntityDb) -> None:
        self._setting = folder.get
        self._database = database
        is_uncased = "uncased" in self._setting("data_config.word_embedding.bert_model", "uncased")
        config = transformers.BertConfig.from_pretrained(bert_folder)
        tokenizer = load_tokenizer(bert_folder, config=config, do_lower_case=is_uncased)
        self.pad_id: int = tokenizer.pad_token_id
        self._marker_tokenizer = tokenizer.backend_tokenizer
        self._marker_tokenizer.no_padding()
        self._marker_tokenizer.no_truncation()
        # A caller's text goes through a copy that knows no markers, so its "[ent_start]" is text.
        self._text_tokenizer = tokenizers.Tokenizer.from_str(self._marker_tokenizer.to_str())
        self._text_tokenizer.encode_special_tokens = True
        self._marker_tokenizer.add_special_tokens(list(_MARKERS))
        self.vocab_size: int = self._marker_tokenizer.get_vocab_size()
        self.max_entity_tokens: int = self._setting("data_config.max_ent_len", 128)

    def context_token_ids(self, text: str, start: int, end: int) -> list[int]:
        """Return the context encoder's input for the mention at `text[start:end]`."""
        left = self._tokenize(text[max(0, start - _MAX_SIDE_CHARS) : start])
        mention = self._tokenize(text[start:end])
        right = self._tokenize(text[end : end + _MAX_SIDE_CHARS])
        # The shorter side gets up to half of the window, and the other side gets the rest.
        window = self._setting("data_config.max_seq_window_len", 64)
        if len(left) < len(right):
            left_count = min(len(left), window // 2)
            right_count = window - left_count
        else:
            right_count = min(len(right), window // 2)
            left_count = min(len(left), window - right_count)
        left, right = left[len(left) - left_count :], right[:right_count]
        decoded = " ".join([*left, _MENTION_START, *mention, _MENTION_END, *right])
        for spaced, clean in _CLEAN_UPS:
            decoded = decoded.replace(spaced, clean)
        return self._encode(decoded, self._setting("data_config.max_seq_len", 128))

    def entity_token_ids(self, entity_id: str) -> list[int]:
        """Return the entity encoder's input for an entity of the database, with no padding."""
        entity = self._database.entity(entity_id)
        parts = [_PARENTHESES.sub("", entity.title or "")]
        if self._setting("data_config.entity_type_data.use_entity_types"):
            max_words = self._setting("data_config.entity_type_data.max_ent_type_len", 20)
            parts.append(_marked_list(entity.types, _TYPE, max_words))
        if self._setting("data_config.entity_kg_data.use_entity_kg"):
            titles = self._database.titles
            relations = [
                f"{relation} {titles[object_id]}"
                for relation, object_id in self._database.relations.get(entity_id, ())
                if object_id in titles
            ]
            max_words = self._setting("data_config.entity_kg_data.max_ent_kg_len", 60)
            parts.append(_marked_list(relations, _RELATION, max_words))
        if self._setting("data_config.use_entity_desc", True):
            parts.append(f"{_DESCRIPTION} {entity.description}")
        return self._encode(" ".join(parts), self.max_entity_tokens)

    def _tokenize(self, text: str) -> list[str]:
        tokens: list[str] = self._text_tokenizer.encode(text, add_special_tokens=False).tokens
        return tokens

    def _encode(self, marked_text: str, max_tokens: int) -> list[int]:
        """Return the ids, cut to `max_tokens` but still ending in [SEP]."""
        *ids, separator_id = self._marker_tokenizer.encode(marked_text).ids
        return [*ids[: max_tokens - 1], separator_id]


def _marked_list(phrases: Sequence[str], marker: str, max_words: int) -> str:
    """Join as many phrases as fit, and at least one, each after a marker that counts as a word.

    With no phrases, the result is the marker alone.
    """
    words: list[str] = []
    for phrase in phrases:
        marked = [marker, *phrase.split()]
        if words and len(words) + len(marked) > max_words:
            break
        words += marked
    return " ".join(words) if words else marker
