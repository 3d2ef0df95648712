"""A text in which everything but the words to translate is masked.

The masked text is as long as the source, so an offset means the same in both. Each character of a
protected span becomes a `Mask`, which is a private-use character that says what kind of span it
was. Here the masks are drawn as W (WORD), N (NUMBER) and I (INLINE_TAG), and JOINER as _:

    source   Send <b>%d files</b> &amp; notes to {name}.
    masked   Send IIINN filesIIII &____ notes to WWWWWW.

The splitter reads the masked text, so the dot of a URL ends no sentence. The model reads neither
text, but `Send 25 files & notes to X1.`, which `sentence.py` makes from the two.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple, Self

import regex

from seqserve.translation.segment.edits import Edit, apply_edits, spans_within


class Mask(StrEnum):
    """The kinds of protected span. Each value is the character that masks such a span."""

    WORD = "\ue000"  # such as a URL or {name}. The model reads a placeholder.
    NUMBER = "\ue001"  # such as %d. The model reads a number, so that it inflects the noun.
    TAG = "\ue002"  # a tag in plain text. The model reads a placeholder, and tags keep their order.
    EMOJI = "\ue003"  # The model reads a placeholder, unless it is at the edge of a sentence.
    INLINE_TAG = "\ue004"  # a tag in markup. The model reads nothing, and alignment places it.
    BLOCK = "\n"  # such as <p> or a code block. It ends a sentence.


PLACEHOLDER_MASKS = Mask.WORD + Mask.NUMBER + Mask.TAG + Mask.EMOJI
INLINE_MASKS = PLACEHOLDER_MASKS + Mask.INLINE_TAG
# Pads the masked text where there is nothing to read: after the character that a reference such as
# &amp; stands for, and between two lines that join with no space.
JOINER = "\u2060"
INVISIBLE = (
    "\u00ad\u200b\u200c\u200d\u200e\u200f\u202a\u202b\u202c\u202d\u202e"
    "\u2060\u2066\u2067\u2068\u2069\ufeff"
)
# For a character class: the scripts that put no spaces between words.
SPACELESS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_BLANK_RESERVED = str.maketrans(dict.fromkeys(INLINE_MASKS + JOINER, " "))


class ProtectedSpan(NamedTuple):
    """A span of the source that goes into the translation letter for letter."""

    start: int
    end: int
    mask: Mask = Mask.WORD
    is_unreadable: bool = False  # it is protected only because the tokenizer would lose it


class InlineTag(NamedTuple):
    """A tag such as <b>. The model never reads it, and alignment finds its place in the answer."""

    start: int
    end: int
    role: Literal["open", "close", "point"]  # a point, such as <br>, encloses nothing
    partner: int = -1  # where the other tag of its pair starts
    replacement: str = ""  # is written in place of the tag, once its content is translated


class Escape(NamedTuple):
    """Escapes characters of the model's answer, so that they cannot become markup."""

    pattern: "regex.Pattern[str]"
    spell: Callable[[str], str]  # gives the escaped form of a match

    def edits(self, text: str) -> Iterator[Edit]:
        """Yield the edits that escape `text`."""
        for match in self.pattern.finditer(text):
            yield Edit(match.start(), match.end(), self.spell(match[0]))


@dataclass
class Overlay:
    """What lies over a text besides its words. Each list is in the order of the text."""

    tags: list[InlineTag] = field(default_factory=list)
    terms: list[Edit] = field(default_factory=list)  # of the glossary, each with its translation
    # Changes to text that is otherwise copied, such as the translation of a tag's attribute.
    patches: list[Edit] = field(default_factory=list)
    escapes: list[tuple[int, Escape]] = field(default_factory=list)  # each from that offset on
    positional: list[int] = field(default_factory=list)  # where those such as %s start
    counts: dict[int, int] = field(default_factory=dict)  # the number to read, by a span's start
    # Tells whether a sentence and its translation would be parsed as the same markup.
    has_same_markup: Callable[[str, str], bool] = lambda source, translation: True

    def escape_at(self, offset: int) -> Escape | None:
        """Return the escape that applies at this offset of the source."""
        count = bisect_right(self.escapes, offset, key=lambda entry: entry[0])
        return self.escapes[count - 1][1] if count else None

    def escaped(self, text: str, offset: int) -> str:
        """Return `text` as it must be written at this offset of the source."""
        escape = self.escape_at(offset)
        return apply_edits(text, escape.edits(text)) if escape else text


@dataclass(frozen=True, slots=True)
class MaskedText:
    """A source text, its masked form of the same length, and what lies over both."""

    source: str
    masked: str
    overlay: Overlay = field(default_factory=Overlay)

    @classmethod
    def unmasked(cls, source: str) -> Self:
        """Return a text in which nothing is protected."""
        return cls(source, source.translate(_BLANK_RESERVED))

    def copied(self, start: int, end: int) -> str:
        """Return a span that is not translated, as it appears in the translation."""
        return apply_edits(self.source, spans_within(self.overlay.patches, start, end), start, end)
