"""A piece of a text in the form that a model was trained on, and the way back to the user's."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import regex

from seqserve.text.offsets import Span
from seqserve.translation.overlay import Edit, Mark, Overlay, applied, shifted, within
from seqserve.translation.protect import INVISIBLE, JOINER, Kind

# What may stand in for a protected span. Which of them a model copies best differs.
FORMS = ("X{}", "[X{}X]", "ZQ{}", "[{}]", "Q{}Z")
# A count reads better as a number. These are plural in most languages, and seldom spelt out.
_NUMBERS = [str(n) for n in (*range(25, 100, 10), *range(27, 100, 10), *range(28, 100, 10))]

_HIDDEN = r"[\ue000-\ue003]"
_CHANGE = regex.compile(
    rf"(?P<held>{_HIDDEN}++(?:[ {JOINER}]{{0,3}}{_HIDDEN}++)*+)"
    # In Persian and in India's scripts, the two joiners are part of the spelling.
    r"|(?P<kept>(?<=[\p{Arabic}\p{M}\p{Devanagari}\p{Bengali}\p{Malayalam}\p{Sinhala}])[\u200c\u200d])"
    rf"|(?P<mark>{Kind.MARK}++)|(?P<unseen>[{INVISIBLE}]++)|(?P<space> ++)"
    r"|(?P<marked>\p{L}\p{M}++)"
)
_JOINED = regex.compile(rf"(?P<unseen>{JOINER}++)|(?P<space> ++)")
_WORDS = regex.compile(r"[\p{L}\p{N}](?s:.*[\p{L}\p{M}\p{N}])?\u2060*")
_LAST = regex.compile(rf"(?r)([^{Kind.MARK}{JOINER}]?)[{Kind.MARK}{JOINER}]*+")
_FIRST = regex.compile(rf"[{Kind.MARK}{JOINER}]*+(.?)", regex.S)
_BARE = Overlay()
_JOINS_WORDS = regex.compile(r"[\p{Cased}\d]")
_HAS_WORDS = regex.compile(r"\p{Lu}{4}|\p{Lu}{2}\W+\p{Lu}{2}|\p{Lu}\W+\p{Lu}{3}")
_SENTENCE_START = regex.compile(r"(?:\A|[.!?] )\W*\K\p{Ll}|\bi\b(?=['’]| \p{Ll})")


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
    edits: tuple[Edit, ...] = ()  # from the source to that
    held: tuple[Held, ...] = ()
    is_upper: bool = False
    view: str = ""
    overlay: Overlay = field(default_factory=lambda: _BARE)
    marks: tuple[Mark, ...] = ()
    terms: tuple[Edit, ...] = ()

    @property
    def sent(self) -> str:
        return self.source[self.start : self.end]

    @property
    def is_plain(self) -> bool:
        """Whether the model's answer is the user's, as it comes."""
        return not (self.edits or self.is_upper or self.terms or self.overlay.escapes)

    @property
    def undoing(self) -> Iterator[Edit]:
        """From what the model reads, back to the source."""
        shift = -self.start
        for start, end, text in self.edits:
            yield Edit(start + shift, start + shift + len(text), self.source[start:end])
            shift += len(text) - (end - start)

    def kept(self, start: int, end: int) -> str:
        return self.overlay.kept(self.source, start, end)

    def to_model(self, at: int, is_end: bool = False) -> int:
        """An offset in the source, as one in `text`. Within an edit, it goes to that one's edge."""
        return shifted(self.edits, at, is_end) - self.start

    def to_source(self, span: tuple[int, ...]) -> Span:
        undoing = [*self.undoing]
        end = self.start + shifted(undoing, span[1], is_end=True)
        while self.view.startswith(JOINER, end, self.end):  # the rest of a reference
            end += 1
        return self.start + shifted(undoing, span[0]), end

    def read_as(self, part: Held | Edit) -> Span:
        """Where a stand-in or a term is in `text`."""
        start, end = self.to_model(part.start), self.to_model(part.end, is_end=True)
        own = self.text[start:end]
        return end - len(own.lstrip()), start + len(own.rstrip())

    def restore(self, answer: str, language: str | None = None) -> str | None:
        """In the user's form, for one with no marks. None unless each stand-in came back once."""
        if answer == self.text and not self.terms:
            return self.kept(self.start, self.end)
        edits = self.edits_back(answer, language)
        return None if edits is None else applied(answer, edits)

    def find_stand_ins(self, answer: str) -> list[Span] | None:
        places = [list(_pattern(one.stand_in).finditer(answer)) for one in self.held]
        if any(len(found) != 1 for found in places) or self._invents(answer):
            return None
        spans = [found[0].span() for found in places]
        # Tags keep their order, so that they still nest.
        tags = iter(sorted(span for span, one in zip(spans, self.held, strict=True) if one.is_tag))
        return [
            next(tags) if one.is_tag else span for span, one in zip(spans, self.held, strict=True)
        ]

    def edits_back(
        self, answer: str, language: str | None, marks: Sequence[tuple[int, Mark]] = ()
    ) -> list[Edit] | None:
        """From an answer to the user's form, with these marks at their offsets."""
        if (spans := self.find_stand_ins(answer)) is None:
            return None
        edits: dict[int, Edit] = {}  # by their starts
        for at, letter in enumerate(answer) if self.is_upper else ():
            upper = "İ" if letter == "i" and language in ("az", "tr") else letter.upper()
            edits[at] = Edit(at, at + 1, upper)
        if escape := self.overlay.escape_at(self.start):
            edits |= {edit.start: edit for edit in escape.edits(answer)}
        for (start, end), one in zip(spans, self.held, strict=True):
            first = len(answer[:start].rstrip()) if one.joins[0] else start
            last = len(answer) - len(answer[end:].lstrip()) if one.joins[1] else end
            edits |= {at: Edit(at, at + 1, "") for at in range(first, last)}
            for at in range(start, end):
                del edits[at]
            edits[start] = Edit(start, end, self.kept(one.start, one.end))
        placed = [Edit(at, at, self.written(mark)) for at, mark in marks]
        return sorted([*placed, *edits.values()], key=lambda edit: edit[:2])

    def written(self, mark: Mark) -> str:
        return mark.moved or self.kept(mark.start, mark.end)

    def fragments(self) -> Iterator[Span]:
        """The stretches of words between its stand-ins and its marks."""
        inner = sorted([*(one[1:3] for one in self.held), *(one[:2] for one in self.marks)])
        cuts = [self.start, *(at for span in inner for at in span), self.end]
        for start, end in zip(cuts[::2], cuts[1::2], strict=True):
            if (found := _WORDS.search(self.view, start, end)) and any(map(str.isalpha, found[0])):
                yield found.span()

    def between(self, start: int, end: int) -> str:
        """What goes between two fragments."""
        moved = [
            Edit(*mark[:2], mark.moved) for mark in within(self.marks, start, end) if mark.moved
        ]
        edits = sorted([*moved, *within(self.overlay.patches, start, end)])
        return applied(self.source, edits, start, end)

    def _invents(self, answer: str) -> bool:
        """Whether it has a stand-in that nobody gave it."""
        form = next((one.stand_in for one in self.held if not one.stand_in.isdigit()), None)
        pattern = form and regex.sub(r"\d+", r"\\d+", regex.escape(form))
        return bool(pattern) and len(regex.findall(pattern, answer)) > len(
            regex.findall(pattern, self.text)
        )


def prepare(
    source: str,
    view: str,
    start: int,
    end: int,
    form: str | None,
    counts: bool = True,
    overlay: Overlay = _BARE,
    steers: bool = True,
) -> Sentence:
    """`view` is from `layout`. With no `form` of stand-in, it only joins wrapped lines.

    With `counts`, a number stands in for what is one. With `steers`, a term's translation does.
    """
    sent, seen = source[start:end], view[start:end]
    terms = within(overlay.terms, start, end)
    is_upper = form is not None and seen.isupper() and bool(_HAS_WORDS.search(seen))
    if sent == seen and not is_upper and not terms and (form is None or sent.isascii()):
        return Sentence(source, start, end, sent, view=view, overlay=overlay)
    names = (name for name in map((form or "").format, count(1)) if not _pattern(name).search(seen))
    numbers = iter([number for number in _NUMBERS if number not in seen] if counts else ())
    edits, held, steering = [], [], terms if steers else []
    for match in (_CHANGE if form else _JOINED).finditer(view, start, end):
        first, last = match.span()
        if any(term.start <= first < term.end for term in steering):
            continue
        if match.lastgroup == "mark":
            text = " " * _parts_words(view, first, last, overlay)
        elif match.lastgroup == "held":
            is_number = set(match[0]) == {Kind.NUMBER}
            name = (next(numbers, None) if is_number else None) or next(names)
            sides = _LAST.match(view, start, first)[1], _FIRST.match(view, last, end)[1]
            before = " " * sides[0].isalnum()
            after = " " * (sides[1].isalnum() or bool(regex.match(_HIDDEN, sides[1])))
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
    edits = sorted([*edits, *steering])
    stand_ins = {one.start for one in held} | {one.start for one in steering}
    parts, at = [], start
    for edit in edits:
        keeps_case = edit.start in stand_ins or not is_upper
        parts += [_lower(view[at : edit.start], is_upper), _lower(edit.text, not keeps_case)]
        at = edit.end
    text = "".join([*parts, _lower(view[at:end], is_upper)])
    if is_upper:
        text = _SENTENCE_START.sub(lambda match: match[0].upper()[0], text)
    parts_of_it = tuple(within(overlay.marks, start, end)), tuple(terms)
    return Sentence(
        source, start, end, text, tuple(edits), tuple(held), is_upper, view, overlay, *parts_of_it
    )


def widened(span: Span, view: str, overlay: Overlay) -> Span:
    """With the tags at its edges that pair with one inside it, and all of its last reference."""
    start, end = span
    while view.startswith(JOINER, end):
        end += 1
    first, last = start, end
    while first and view[first - 1] in (" ", JOINER, Kind.MARK):
        first -= 1
    while view[last : last + 1] in (" ", JOINER, Kind.MARK):
        last += 1
    found = [start, end]
    for mark in within(overlay.marks, first, last):
        if mark.role == "open" and mark.start < start <= mark.partner < end:
            found += [mark.start]
        elif mark.role == "close" and (start <= mark.partner < end <= mark.start or mark.moved):
            found += [mark.end, mark.partner] if first <= mark.partner < end else []
    return min(found), max(found)


def _parts_words(view: str, start: int, end: int, overlay: Overlay) -> bool:
    """Whether these tags stand between two words, as a line break or a tab does."""
    has_point = any(mark.role == "point" for mark in within(overlay.marks, start, end))
    return has_point and view[start - 1 : start] not in ("", " ") and view[end : end + 1].isalnum()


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
