"""The characters that a tokenizer drops, flattens, or turns into its unknown token."""

import sys
import unicodedata

from seqserve.request.errors import InvalidRequestError
from seqserve.request.replies import Unreadable
from seqserve.text.tokenizer import Span, Tokenizer

_UNSEEN, _READ, _FLATTENED, _UNKNOWN = range(4)
# Unicode's kinds of compatibility that change a meaning, as from 10⁶ to 106. A ligature or a wide
# form means what its plain form does.
_MEANINGFUL = ("<super>", "<sub>", "<fraction>", "<circle>", "<font>", "<square>")


class Alphabet:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._known = bytearray(sys.maxunicode + 1)

    def is_lost(self, character: str) -> bool:
        return self._fate(character) != _READ

    def can_write(self, text: str) -> bool:
        return self._tokenizer.unknown not in self._tokenizer.encode_answer(text)

    def find(
        self, name: str, text: str, special_tokens: bool, has_unknown: bool
    ) -> list[Unreadable]:
        """In one field. `has_unknown`: its tokens are known to include the unknown one."""
        spans = self._tokenizer.unknown_spans(text, special_tokens) if has_unknown else []
        if not text.isascii() and (flat := {c for c in set(text) if self._fate(c) == _FLATTENED}):
            spans += [(at, at + 1) for at, character in enumerate(text) if character in flat]
        return stretches(name, text, spans)

    def _fate(self, character: str) -> int:
        if self._known[ord(character)] == _UNSEEN:
            self._known[ord(character)] = self._try(character)
        return self._known[ord(character)]

    def _try(self, character: str) -> int:
        category = unicodedata.category(character)
        if character.isspace() or category in ("Cc", "Cf"):
            return _READ
        ids = self._tokenizer.encode_plain(f"a{character}" if category[0] == "M" else character).ids
        if self._tokenizer.unknown in ids:
            return _UNKNOWN
        form = unicodedata.decomposition(character)
        if form.startswith(_MEANINGFUL) or (form.startswith("<compat>") and category[0] in "NS"):
            plain = self._tokenizer.encode_plain(unicodedata.normalize("NFKC", character)).ids
            return _FLATTENED if ids == plain else _READ
        return _READ if ids else _FLATTENED


def stretches(name: str, text: str, spans: list[Span]) -> list[Unreadable]:
    """Spans that touch become one."""
    joined: list[list[int]] = []
    for start, end in sorted(spans):
        part = text[start:end]
        if part.strip():
            start, end = end - len(part.lstrip()), start + len(part.rstrip())
        if joined and start <= joined[-1][1]:
            joined[-1][1] = max(end, joined[-1][1])
        else:
            joined.append([start, end])
    return [Unreadable(field=name, start=s, end=e, text=text[s:e]) for s, e in joined]


def refusal(instance: int, found: list[Unreadable]) -> InvalidRequestError:
    return InvalidRequestError.about(
        instance,
        f"has {len(found)} stretch(es) that the model cannot read, the first "
        f"at character {found[0]['start']} of its {found[0]['field']}. Replace them, or set "
        "unreadable to report.",
        [dict(stretch) for stretch in found],
    )
