"""Cuts a document into sentences, or into chunks that fit the model. It reads `layout`'s view."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import regex
import sentencex

from seqserve.text.tokenizer import Span

_LETTER = regex.compile(r"\p{L}")
_LINE = regex.compile(r"[^\n\r\v\f\x85\u2028\u2029]+")
_PARAGRAPH_END = regex.compile(r"\n[^\S\n]*\n")
_LINE_END = regex.compile(r"\p{Sentence_Terminal}[\p{Pe}\p{Pf}\"']{0,3}[^\S\n]*\n")
_WORD = regex.compile(r"\S+")
_CLAUSE_END = regex.compile(r"[,;:](?=\s)|[，；：、]")
_CHARACTER = regex.compile(r"[\ue000-\ue004]+|\X\u2060*")
# The sentence splitter would keep a speech or an aside together, and a translator drop most of it.
_UNSEEN = str.maketrans(
    dict.fromkeys('"“”„«»‹›「」『』()[]（）\u2060\ue002\ue003\ue004', " ")
    | dict.fromkeys("\ue000\ue001", "X")
)
_EDGE = " \t\r\n\v\f\x85\u2028\u2029\u00a0\u3000\u2060\ufeff\ue002\ue003\ue004"  # tags, emoji
_BRACKETS = (("(", ")"), ("[", "]"), ("（", "）"))
_SINGLE_QUOTE = regex.compile(r"(?<!\w)['‘’]|['’](?!\w)")
# Backwards from a cut: quotation marks that open the next sentence.
_OPENING = regex.compile(r"(?r)(?:(?<=\s)[\"'“„‘»‹(\[\ue002]+|(?<=\s)«\s?|[“‘「『（]+)\Z")
_CLOSING = regex.compile(r"[\"'”“’»«›」』)\]]+(?=\s)|[”’」』）]+")
_TITLE = regex.compile(r"\b(?:M|MM|Mme|Mrs?|Ms|Dr|Prof)\.\s*\Z")  # its lists lack some of these
WINDOW = 10_000  # characters that the sentence splitter is given at once

Level = Callable[[Span], list[Span]]


def trimmed(text: str, start: int, end: int) -> Span | None:
    """Without the tags, emoji and unpaired brackets at its edges. None if it has no letters."""
    if not _LETTER.search(text, start, end):
        return None
    part = text[start:end]
    first, last = len(part) - len(part.lstrip(_EDGE).lstrip()), len(part.rstrip(_EDGE).rstrip())
    for opening, closing in _BRACKETS:
        unpaired = part.count(opening) - part.count(closing)
        first += part[first] == opening and unpaired > 0
        last -= part[last - 1] == closing and unpaired < 0
    return _tight(text, start + first, start + last)


def _tight(text: str, start: int, end: int) -> Span:
    part = text[start:end]
    return end - len(part.lstrip()), start + len(part.rstrip())


@dataclass(frozen=True)
class Splitter:
    text: str
    language: str  # for its abbreviations
    count: Callable[[str], int]  # tokens of some text by itself
    room: int  # tokens that the prompt leaves
    excess: Callable[[Span], int]  # by how much a piece is really too long, in its prompt

    def sentences(self) -> Iterator[Span]:
        for span in self.whole_sentences():
            yield from self._fitted(span, [self._clauses, self._words, self._characters])

    def whole_sentences(self) -> list[Span]:
        """A line break always ends one. What has no letters is left out."""
        spans = (
            span for line in _LINE.finditer(self.text) for span in self._sentences(line.span())
        )
        return [own for span in spans if (own := trimmed(self.text, *span))]

    def lines(self) -> list[Span]:
        spans = (trimmed(self.text, *line.span()) for line in _LINE.finditer(self.text))
        return [span for span in spans if span]

    def chunks(self) -> list[Span]:
        levels: list[Level] = [self._paragraphs, self._lines, self._sentences, self._words]
        (whole,) = self._between([0, len(self.text)])
        return self._fitted(whole, [*levels, self._characters])

    def _fitted(self, span: Span, levels: list[Level]) -> list[Span]:
        """Counts nearly add up. Where they do not, it packs again into less room."""
        room, pieces = self.room, [span]
        excess = self.excess(span)
        while excess > 0 and room > 0:
            pieces = _evenly(list(self._units(span, levels, room)), room)
            excess = max(map(self.excess, pieces))
            room -= max(1, min(excess, room // 4))
        return pieces

    def _units(self, span: Span, levels: list[Level], room: int) -> Iterator[tuple[Span, int]]:
        """The largest parts that fit, each with its tokens."""
        for start, end in levels[0](span):
            before = self.text[start - 1 : start]
            tokens = self.count((before if before.isspace() else "") + self.text[start:end])
            if tokens > room and len(levels) > 1:
                yield from self._units((start, end), levels[1:], room)
            else:
                yield (start, end), tokens

    def _paragraphs(self, span: Span) -> list[Span]:
        return self._after(_PARAGRAPH_END, span)

    def _lines(self, span: Span) -> list[Span]:
        """Those that end a sentence: text may be wrapped."""
        return self._after(_LINE_END, span)

    def _sentences(self, span: Span) -> list[Span]:
        cuts, end = [span[0]], span[1]
        at = span[0]
        while at < end:
            window = self.text[at : min(end, at + WINDOW)].translate(_UNSEEN)
            window = _SINGLE_QUOTE.sub(" ", window)
            found = [
                b["end_index"] for b in sentencex.get_sentence_boundaries(self.language, window)
            ]
            cuts += [at + cut for cut in found[:-1]]  # the last may only be the window's end
            at = cuts[-1] if len(found) > 1 and at + WINDOW < end else at + WINDOW
        inner = (self._mended(cut) for cut in cuts[1:])
        return self._between([span[0], *filter(None, inner), end])

    def _mended(self, cut: int) -> int | None:
        """On the right side of any quotation mark. None if the sentence goes on."""
        if _TITLE.search(self.text[max(0, cut - 8) : cut]):
            return None
        near = self.text[max(0, cut - 64) : cut]
        if opening := _OPENING.search(near):
            return cut - len(opening[0])
        if closing := _CLOSING.match(self.text, cut):
            near, cut = closing[0], closing.end()
        # As in `"Why?" she asked`.
        is_quoted = _CLOSING.search(f"{near[-4:]} ")
        return None if is_quoted and self.text[cut : cut + 4].lstrip()[:1].islower() else cut

    def _clauses(self, span: Span) -> list[Span]:
        return self._after(_CLAUSE_END, span)

    def _words(self, span: Span) -> list[Span]:
        return [word.span() for word in _WORD.finditer(self.text, *span)]

    def _characters(self, span: Span) -> list[Span]:
        """A few at a time, since text with no spaces has tokens of several."""
        starts = [found.start() for found in _CHARACTER.finditer(self.text, *span)]
        return self._between([*starts[:: max(1, self.room // 32)], span[1]])

    def _after(self, ending: "regex.Pattern[str]", span: Span) -> list[Span]:
        ends = (found.end() for found in ending.finditer(self.text, *span))
        return self._between([span[0], *ends, span[1]])

    def _between(self, cuts: list[int]) -> list[Span]:
        """Without the white space at their edges."""
        return [
            _tight(self.text, *span) for span in pairwise(cuts) if self.text[slice(*span)].strip()
        ]


def _evenly(units: list[tuple[Span, int]], room: int) -> list[Span]:
    """The fewest pieces, and of those the way whose largest is smallest."""
    fewest = len(_packed(units, room))
    least = bisect_left(range(room), True, key=lambda size: len(_packed(units, size)) <= fewest)
    return _packed(units, max(least, min(room, max(tokens for _, tokens in units))))


def _packed(units: list[tuple[Span, int]], room: int) -> list[Span]:
    pieces: list[Span] = []
    used = 0
    for (start, end), tokens in units:
        if pieces and used + tokens <= room:
            pieces[-1], used = (pieces[-1][0], end), used + tokens
        else:
            pieces.append((start, end))
            used = tokens
    return pieces
