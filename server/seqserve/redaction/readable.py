"""A text as a person reads it, for scanning: `Jos&eacute;` is `José`, and digits are ASCII."""

import html
import unicodedata
from bisect import bisect_right
from typing import TypedDict

import regex

from seqserve.contract.mention import Mention
from seqserve.redaction.finds import Find

_DISGUISED = regex.compile(
    r"(?P<reference>&(?:[A-Za-z][A-Za-z0-9]{1,30}|#\d{1,7}|#[xX][0-9A-Fa-f]{1,6});)"
    r"|(?P<invisible>\p{Cf})"
    r"|(?P<digit>[^\D0-9])"
    r"|(?P<dash>[\u2010-\u2012\u2212])"
    r"|[\uff01-\uff5e\u00a0\u2000-\u200a\u202f\u3000]"  # full-width forms, and other spaces
)


class Offsets(TypedDict):
    """The offsets of a span, by the names that a find and a mention have for them."""

    start: int
    end: int


class ReadableText:
    """The plain form of a text, which can tell where each of its spans is in the original."""

    def __init__(self, original: str) -> None:
        # From each of these offsets in `text` on, the original's are greater by that shift.
        self._offsets, self._shifts = [0], [0]
        self.text: str = _DISGUISED.sub(self._plain, original)

    def original_span(self, span: Find | Mention) -> Offsets:
        """Return where in the original this span of `text` is."""
        return Offsets(start=self._original_offset(span.start), end=self._original_offset(span.end))

    def _original_offset(self, offset: int) -> int:
        return offset + self._shifts[bisect_right(self._offsets, offset) - 1]

    def _plain(self, match: "regex.Match[str]") -> str:
        if match["reference"]:
            plain = html.unescape(match[0]).replace("\u00a0", " ")
        elif match["invisible"]:
            plain = ""
        elif match["digit"]:
            plain = str(unicodedata.decimal(match[0], 0))
        elif match["dash"]:
            plain = "-"
        else:
            plain = unicodedata.normalize("NFKC", match[0])
        if len(plain) != len(match[0]):
            shift = self._shifts[-1] + len(match[0]) - len(plain)
            self._offsets.append(match.end() - shift)
            self._shifts.append(shift)
        return plain
