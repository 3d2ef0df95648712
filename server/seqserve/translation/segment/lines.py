"""Masks a text, and decides which of its line breaks end a sentence.

In the masked text a line break always ends a sentence. So lines that were only wrapped at a margin
are joined, indentation and list markers are blanked, and the gaps between columns become breaks.
"""

import unicodedata
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

import regex

from seqserve.translation.segment.masked_text import JOINER, PLACEHOLDER_MASKS, Mask, ProtectedSpan

LineBreaks = Literal["auto", "keep", "join"]

MIN_MARGIN, MAX_MARGIN = 30, 160  # the columns at which text is plausibly wrapped
_LINE = regex.compile(
    r"(?P<indent>[ \t]*(?:>[ \t]*)*)(?P<body>[^\n\r\v\f\x85\u2028\u2029]*)(?P<end>\r\n|.|\Z)",
    regex.S,
)
_LIST_MARKER = regex.compile(
    r"(?:[-*+•◦▪‣·–—]|#{1,6}|\(?(?:\d{1,3}|[a-z])\)|\d{1,3}(?:\.\d{1,3})*\.)[ \t]+(?:\[[ xX]\] )?"
)
_COLUMN_GAP = regex.compile(r"\t|(?<!\S)\|(?!\S)")
# A full stop or its like, with any brackets, quotation marks and tags that close after it.
_STOP = rf"\p{{Sentence_Terminal}}[\p{{Pe}}\p{{Pf}}\"'”“{Mask.TAG}{Mask.INLINE_TAG}]*"
_ENDS_WITH_STOP = regex.compile(rf"(?r){_STOP}\s*\Z")
_HAS_STOP = regex.compile(rf"{_STOP}(?:\s|\Z)|[。！？]")
_ENDS_WITH_ABBREVIATION = regex.compile(r"(?r)\b(?:\p{Lu}\p{Ll}{0,3}|\p{L})\.\Z")
_CJK = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\u3000-\u303f\uff00-\uff65]")
_EMOJI_BEFORE_CAPITAL = regex.compile(
    rf"(?P<word>[\w'’]*+)[^\w\s{PLACEHOLDER_MASKS}]{{0,3}} ?"
    rf"\K{Mask.EMOJI}(?:[ {Mask.EMOJI}]*+)(?=[\"“(]?\p{{Lu}})"
)
_HYPHENS = "-\u00ad"
# English words that end no sentence or title.
_NEVER_LAST = frozenset(
    """a an and are as at be but by click for from had has have her his i in into is its my of on or
    our press tap than that the their to was we were which will with would your""".split()
)
# English words that continue a clause, and those that begin a sentence if they have a capital.
_NEVER_FIRST = frozenset("and at by for from in into of on or than to with".split())
_OPENERS = frozenset("A An As At But He If In It On She The There These They This We When".split())


class _Line(NamedTuple):
    """A line that is not blank. Its body is without indentation and trailing space."""

    start: int  # of the body
    end: int
    body: str
    indent: str  # with the > of any quotation
    marker_length: int  # of a list marker at the start of the body, or 0

    @property
    def width(self) -> int:
        """The columns that the line takes, where a CJK character takes two."""
        text = self.indent + self.body
        if text.isascii():
            return len(text)
        return sum(
            2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text
        )


def mask(
    text: str, protected: list[ProtectedSpan], line_breaks: LineBreaks | None, start: int = 0
) -> str:
    """Return the masked form of `text`, which is blank up to `start`.

    If `line_breaks` is None, the text is not split into sentences, so its lines are left alone.
    """
    parts, position = [], start
    for span in protected:
        character: str = span.mask
        if span.mask is Mask.BLOCK:
            # A form feed ends a sentence too, but no lines are joined across it.
            character = "\f" if line_breaks else Mask.TAG
        parts += [text[position : span.start], character * (span.end - span.start)]
        position = span.end
    masked = "".join([*parts, text[position:]])
    if line_breaks:
        characters = list(masked)
        for fill_start, fill_end, filler in _layout_changes(masked, line_breaks):
            characters[fill_start:fill_end] = filler * (fill_end - fill_start)
        masked = "".join(characters)
        if Mask.EMOJI in masked:
            masked = _EMOJI_BEFORE_CAPITAL.sub(_break_at_emoji, masked)
    return " " * start + masked


def _layout_changes(text: str, line_breaks: LineBreaks) -> Iterator[tuple[int, int, str]]:
    """Yield the start and end of each span to overwrite, and the character to fill it with."""
    for paragraph in _paragraphs(text):
        if line_breaks == "auto":
            joins = list(_wrapped_lines(paragraph))
        else:
            joins = [line_breaks == "join"] * (len(paragraph) - 1)
        for line, continues in zip(paragraph, [False, *joins], strict=True):
            if not continues:
                yield line.start - len(line.indent), line.start + line.marker_length, " "
            for gap in _COLUMN_GAP.finditer(text, line.start, line.end):
                yield gap.start(), gap.end(), "\n"
        for (line, next_line), is_joined in zip(pairwise(paragraph), joins, strict=True):
            if is_joined:
                breaks_a_word = line.body[-1] in _HYPHENS and line.body[-2:-1].isalnum()
                needs_no_space = breaks_a_word or _CJK.match(line.body[-1])
                yield line.end, next_line.start, JOINER if needs_no_space else " "


def _paragraphs(text: str) -> Iterator[list[_Line]]:
    """Yield each run of lines that has no blank line in it, and is at one depth of quotation."""
    numbered: list[tuple[int, _Line]] = []  # each line, after the number of its paragraph
    paragraph = 0
    for match in _LINE.finditer(text):
        if body := match["body"].rstrip():
            start, marker = match.start("body"), _LIST_MARKER.match(body)
            marker_length = marker.end() if marker else 0
            line = _Line(start, start + len(body), body, match["indent"], marker_length)
            numbered.append((paragraph, line))
        if not body or match["end"] in ("\f", "\u2029"):
            paragraph += 1
    for _, group in groupby(numbered, lambda entry: (entry[0], entry[1].indent.count(">"))):
        yield [line for _, line in group]


def _wrapped_lines(paragraph: list[_Line]) -> Iterator[bool]:
    """Yield, for each line but the last, whether it only ends because it met the margin."""
    widths = [line.width for line in paragraph]
    margin = max(widths)
    with_stops = [number for number, line in enumerate(paragraph) if _HAS_STOP.search(line.body)]
    last_stop = max(with_stops, default=-1)
    for number, (line, next_line) in enumerate(pairwise(paragraph)):
        words = line.body[line.marker_length :].split()
        next_word = next_line.body.split(None, 1)[0]
        next_width = 2 if _CJK.match(next_word) else len(next_word)
        # The next word would not have fitted on this line.
        is_full = MIN_MARGIN <= margin <= MAX_MARGIN and margin - widths[number] <= next_width
        is_prose = last_stop > number  # a sentence ends further on
        must_go_on = bool(words) and words[-1] in _NEVER_LAST
        is_row_or_heading = _COLUMN_GAP.search(line.body) or line.body[0] == "#"
        starts_an_item = next_line.marker_length and not (is_full and must_go_on)

        if is_row_or_heading or starts_an_item:
            yield False
        elif _ENDS_WITH_STOP.search(line.body):
            # The stop may be an abbreviation's. If the lines are joined, the splitter decides.
            may_be_abbreviation = is_full and bool(_ENDS_WITH_ABBREVIATION.search(line.body))
            yield next_word[0].islower() or may_be_abbreviation
        elif next_word[0].islower():
            is_clause = len(words) >= 3 or must_go_on or line.body[-1] in _HYPHENS
            reads_on = is_prose and (is_clause or next_word in _NEVER_FIRST)
            yield reads_on or (is_full and (is_prose or must_go_on or len(paragraph) == 2))
        else:
            begins_sentence = next_word in _OPENERS or line.body[-1] == ":"
            reads_on = must_go_on and (is_prose or is_full)
            yield reads_on or (is_full and is_prose and not begins_sentence)


def _break_at_emoji(match: "regex.Match[str]") -> str:
    """An emoji before a capital stands for a full stop, unless the sentence cannot end there."""
    if match["word"].lower() in _NEVER_LAST:
        return str(match[0])
    return "\n" * len(match[0])
