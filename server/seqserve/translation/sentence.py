"""A piece of a text in the form that a model was trained on, and the way back to the user's."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import regex

from seqserve.translation.layout import JOINER
from seqserve.translation.protect import INVISIBLE, Kind

# What may stand in for a protected span. Which of them a model copies best differs.
FORMS = ("X{}", "[X{}X]", "ZQ{}", "[{}]", "Q{}Z")
# A count reads better as a number. These are plural in most languages, and seldom spelt out.
_NUMBERS = [str(n) for n in (*range(25, 100, 10), *range(27, 100, 10), *range(28, 100, 10))]

_HIDDEN = r"[\ue000-\ue003]"
_CHANGE = regex.compile(
    rf"(?P<held>{_HIDDEN}++(?:[ {JOINER}]{{0,3}}{_HIDDEN}++)*+)"
    # In Persian and in India's scripts, the two joiners are part of the spelling.
    r"|(?P<kept>(?<=[\p{Arabic}\p{M}\p{Devanagari}\p{Bengali}\p{Malayalam}\p{Sinhala}])[\u200c\u200d])"
    rf"|(?P<unseen>[{INVISIBLE}]++)|(?P<space> ++)|(?P<marked>\p{{L}}\p{{M}}++)"
)
_JOINED = regex.compile(rf"(?P<unseen>{JOINER}++)|(?P<space> ++)")
_WORDS = regex.compile(r"[\p{L}\p{N}](?s:.*[\p{L}\p{M}\p{N}])?")
_JOINS_WORDS = regex.compile(r"[\p{Cased}\d]")
_HAS_WORDS = regex.compile(r"\p{Lu}{4}|\p{Lu}{2}\W+\p{Lu}{2}|\p{Lu}\W+\p{Lu}{3}")
_SENTENCE_START = regex.compile(r"(?:\A|[.!?] )\W*\K\p{Ll}|\bi\b(?=['’]| \p{Ll})")


class Edit(NamedTuple):
    start: int  # in the text as it was sent
    end: int
    text: str  # what the model reads in its place


class Held(NamedTuple):
    """Protected spans that follow one another, and share a stand-in."""

    stand_in: str
    start: int
    end: int
    is_tag: bool
    joins: tuple[bool, bool]  # whether it touches the word before, and the word after


@dataclass(frozen=True, slots=True)
class Sentence:
    source: str  # all of the text that it is from
    start: int
    end: int
    text: str  # what the model reads
    edits: tuple[Edit, ...] = ()
    held: tuple[Held, ...] = ()
    is_upper: bool = False

    @property
    def sent(self) -> str:
        return self.source[self.start : self.end]

    @property
    def is_plain(self) -> bool:
        """Whether the model's answer is the user's, as it comes."""
        return not self.edits and not self.is_upper

    def to_model(self, at: int, is_end: bool = False) -> int:
        """An offset in the source, as one in `text`. Within an edit, it goes to that one's edge."""
        shift = -self.start
        for start, end, text in self.edits:
            if at <= start:
                break
            if at < end:
                return start + shift + len(text) * is_end
            shift += len(text) - (end - start)
        return at + shift

    def restore(self, answer: str, language: str | None = None) -> str | None:
        """In the user's form. None unless each stand-in came back exactly once."""
        if answer == self.text:
            return self.sent
        places = [list(_pattern(one.stand_in).finditer(answer)) for one in self.held]
        if any(len(found) != 1 for found in places) or self._invents(answer):
            return None
        spans = [found[0].span() for found in places]
        # Tags keep their order, so that they still nest.
        tags = iter(sorted(span for span, one in zip(spans, self.held, strict=True) if one.is_tag))
        spans = [
            next(tags) if one.is_tag else span for span, one in zip(spans, self.held, strict=True)
        ]
        parts, at, joins = [], 0, False
        for (start, end), one in sorted(zip(spans, self.held, strict=True)):
            between = answer[at:start].lstrip() if joins else answer[at:start]
            between = between.rstrip() if one.joins[0] else between
            parts += [self._cased(between, language), self.source[one.start : one.end]]
            at, joins = end, one.joins[1]
        rest = answer[at:].lstrip() if joins else answer[at:]
        return "".join([*parts, self._cased(rest, language)])

    def fragments(self) -> Iterator[tuple[int, int]]:
        """The stretches of words between its stand-ins."""
        cuts = [self.start, *(at for one in self.held for at in (one.start, one.end)), self.end]
        for start, end in zip(cuts[::2], cuts[1::2], strict=True):
            if (found := _WORDS.search(self.source, start, end)) and any(
                map(str.isalpha, found[0])
            ):
                yield found.span()

    def _invents(self, answer: str) -> bool:
        """Whether it has a stand-in that nobody gave it."""
        form = next((one.stand_in for one in self.held if not one.stand_in.isdigit()), None)
        pattern = form and regex.sub(r"\d+", r"\\d+", regex.escape(form))
        return bool(pattern) and len(regex.findall(pattern, answer)) > len(
            regex.findall(pattern, self.text)
        )

    def _cased(self, text: str, language: str | None) -> str:
        if not self.is_upper:
            return text
        return (text.replace("i", "İ") if language in ("az", "tr") else text).upper()


def prepare(
    source: str, view: str, start: int, end: int, form: str | None, counts: bool = True
) -> Sentence:
    """`view` is from `layout`. With no `form` of stand-in, it only joins wrapped lines.

    With `counts`, a number stands in for what is one.
    """
    sent, seen = source[start:end], view[start:end]
    is_upper = form is not None and seen.isupper() and bool(_HAS_WORDS.search(seen))
    if sent == seen and not is_upper and (form is None or sent.isascii()):
        return Sentence(source, start, end, sent)
    names = (name for name in map((form or "").format, count(1)) if not _pattern(name).search(seen))
    numbers = iter([number for number in _NUMBERS if number not in seen] if counts else ())
    edits, held = [], []
    for match in (_CHANGE if form else _JOINED).finditer(view, start, end):
        first, last = match.span()
        if match.lastgroup == "held":
            is_number = set(match[0]) == {Kind.NUMBER}
            name = (next(numbers, None) if is_number else None) or next(names)
            sides = view[max(first - 1, start) : first], view[last : min(last + 1, end)]
            before, after = (" " * side.isalnum() for side in sides)
            is_tag = Kind.TAG in match[0]
            joins = [
                bool(side.isalnum() and (is_tag or _JOINS_WORDS.match(side))) for side in sides
            ]
            held.append(Held(name, first, last, is_tag, (joins[0], joins[1])))
            text = f"{before}{name}{after}"
        else:
            own = unicodedata.normalize("NFC", match[0])
            text = {"unseen": "", "space": " " if source[first:last] != own else own}.get(
                match.lastgroup, own
            )
        if text != source[first:last]:
            edits.append(Edit(first, last, text))
    stand_ins = {one.start for one in held}
    parts, at = [], start
    for edit in edits:
        keeps_case = edit.start in stand_ins or not is_upper
        parts += [_lower(view[at : edit.start], is_upper), _lower(edit.text, not keeps_case)]
        at = edit.end
    text = "".join([*parts, _lower(view[at:end], is_upper)])
    if is_upper:
        text = _SENTENCE_START.sub(lambda match: match[0].upper()[0], text)
    return Sentence(source, start, end, text, tuple(edits), tuple(held), is_upper)


def _lower(text: str, is_wanted: bool) -> str:
    """It keeps its length."""
    return text.replace("İ", "i").lower() if is_wanted else text


def _pattern(stand_in: str) -> "regex.Pattern[str]":
    """A model may change its case, or put spaces in it."""
    if stand_in.isdigit():
        return regex.compile(rf"(?<![\dA-Za-z]|\d[.,]){stand_in}(?![.,]?\d)")
    body = " ?".join(map(regex.escape, regex.findall(r"\d+|.", stand_in)))
    return regex.compile(
        rf"(?i)(?<![A-Za-z]){body}(?!\d)" if stand_in[0].isalpha() else f"(?i){body}"
    )
