"""Finds the characters that a tokenizer loses, so that a caller can be told of them.

A character is lost if the tokenizer turns it into the unknown token, drops it, or normalizes it to
something that means another thing, as when 10⁶ becomes 106.
"""

import sys
import unicodedata

from seqserve.request.errors import InvalidRequestError
from seqserve.request.replies import Unreadable
from seqserve.text.offsets import Span
from seqserve.text.tokenizer import Tokenizer

# What the tokenizer does with a character. Each fits in a byte of `Alphabet`'s table.
_NOT_TRIED = 0
_READ = 1
_DROPPED_OR_CHANGED = 2
_UNKNOWN = 3

# The kinds of Unicode decomposition that change a meaning. A ligature or a wide form is not among
# them, because it means what its plain form does.
_LOSSY_DECOMPOSITIONS = ("<super>", "<sub>", "<fraction>", "<circle>", "<font>", "<square>")


class Alphabet:
    """The characters that a tokenizer can read and write. Each is tried when it is first seen."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._outcomes = bytearray(sys.maxunicode + 1)  # by code point

    def is_lost(self, character: str) -> bool:
        """Return whether the model would not see this character as it was written."""
        return self._outcome(character) != _READ

    def can_write(self, text: str) -> bool:
        """Return whether the decoder can write this text without its unknown token."""
        return self._tokenizer.unknown_id not in self._tokenizer.encode_answer(text)

    def find_unreadable(
        self, field: str, text: str, special_tokens: bool, has_unknown: bool
    ) -> list[Unreadable]:
        """Return the unreadable stretches of one field's text.

        `has_unknown` says whether the input has the unknown token. If not, the text need not be
        tokenized again to look for it.
        """
        spans = self._tokenizer.unknown_spans(text, special_tokens) if has_unknown else []
        if not text.isascii():
            lost = {char for char in set(text) if self._outcome(char) == _DROPPED_OR_CHANGED}
            if lost:
                spans += [(offset, offset + 1) for offset, char in enumerate(text) if char in lost]
        return merge_stretches(field, text, spans)

    def _outcome(self, character: str) -> int:
        code_point = ord(character)
        if self._outcomes[code_point] == _NOT_TRIED:
            self._outcomes[code_point] = self._probe(character)
        return self._outcomes[code_point]

    def _probe(self, character: str) -> int:
        category = unicodedata.category(character)
        if character.isspace() or category in ("Cc", "Cf"):  # control and format characters
            return _READ
        is_combining = category.startswith("M")
        ids = self._tokenizer.encode_plain(f"a{character}" if is_combining else character).ids
        if self._tokenizer.unknown_id in ids:
            return _UNKNOWN
        if _normalizing_changes_meaning(character):
            normalized = unicodedata.normalize("NFKC", character)
            is_normalized = ids == self._tokenizer.encode_plain(normalized).ids
            return _DROPPED_OR_CHANGED if is_normalized else _READ
        return _READ if ids else _DROPPED_OR_CHANGED


def _normalizing_changes_meaning(character: str) -> bool:
    decomposition = unicodedata.decomposition(character)
    if decomposition.startswith("<compat>"):
        return unicodedata.category(character).startswith(("N", "S"))  # a number or a symbol
    return decomposition.startswith(_LOSSY_DECOMPOSITIONS)


def merge_stretches(field: str, text: str, spans: list[Span]) -> list[Unreadable]:
    """Return these spans as a reply lists them: trimmed of spaces, and merged where they touch."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        covered = text[start:end]
        if covered.strip():
            start, end = end - len(covered.lstrip()), start + len(covered.rstrip())
        if merged and start <= merged[-1][1]:
            last_start, last_end = merged[-1]
            merged[-1] = (last_start, max(end, last_end))
        else:
            merged.append((start, end))
    return [
        Unreadable(field=field, start=start, end=end, text=text[start:end]) for start, end in merged
    ]


def unreadable_error(instance: int, unreadable: list[Unreadable]) -> InvalidRequestError:
    """Return the error for an instance that has unreadable text, under `unreadable=reject`."""
    first = unreadable[0]
    return InvalidRequestError.about(
        instance,
        f"has {len(unreadable)} stretch(es) that the model cannot read, the first at character "
        f"{first['start']} of its {first['field']}. Replace them, or set unreadable to report.",
        [dict(stretch) for stretch in unreadable],
    )
