"""The view of a text that the splitter gets. It is of the same length, so offsets carry over.

In it, a line break always ends a sentence. Lines that were only wrapped are joined, a list's
markers are blank, and each protected span is hidden behind the character of its kind.
"""

import unicodedata
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

import regex

from seqserve.translation.protect import JOINER, Kind, Protected

LineBreaks = Literal["auto", "keep", "join"]

NARROWEST, WIDEST = 30, 160  # columns, of text that may have been wrapped
_LINE = regex.compile(
    r"(?P<indent>[ \t]*(?:>[ \t]*)*)(?P<body>[^\n\r\v\f\x85\u2028\u2029]*)(?P<end>\r\n|.|\Z)",
    regex.S,
)
_MARKER = regex.compile(
    r"(?:[-*+•◦▪‣·–—]|#{1,6}|\(?(?:\d{1,3}|[a-z])\)|\d{1,3}(?:\.\d{1,3})*\.)[ \t]+(?:\[[ xX]\] )?"
)
_COLUMN_GAP = regex.compile(r"\t|(?<!\S)\|(?!\S)")
_ENDS_SENTENCE = regex.compile(r"(?r)\p{Sentence_Terminal}[\p{Pe}\p{Pf}\"'”“\ue002\ue004]*\s*\Z")
_HAS_SENTENCE_END = regex.compile(
    r"\p{Sentence_Terminal}[\p{Pe}\p{Pf}\"'”“\ue002\ue004]*(?:\s|\Z)|[。！？]"
)
_ABBREVIATED = regex.compile(r"(?r)\b(?:\p{Lu}\p{Ll}{0,3}|\p{L})\.\Z")
_SPACELESS = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\u3000-\u303f\uff00-\uff65]")
_EMOJI_AT_END = regex.compile(
    r"(?P<word>[\w'’]*+)[^\w\s\ue000-\ue003]{0,3} ?\K\ue003(?:[ \ue003]*+)(?=[\"“(]?\p{Lu})"
)
# English words that end no sentence or title, and words that begin one where they have a capital.
_LEADING_ON = frozenset(
    """a an and are as at be but by click for from had has have her his i in into is its my of on or
    our press tap than that the their to was we were which will with would your""".split()
)
_LINKS = frozenset("and at by for from in into of on or than to with".split())  # begin no clause
_OPENERS = frozenset("A An As At But He If In It On She The There These They This We When".split())


class _Line(NamedTuple):
    start: int  # of its body, which is without indentation or trailing space
    end: int
    body: str
    indent: str
    marker: int  # the length of any list marker

    @property
    def width(self) -> int:
        text = self.indent + self.body
        return len(text) if text.isascii() else sum(map(_columns, text))


def view_of(
    text: str, protected: list[Protected], line_breaks: LineBreaks | None, start: int = 0
) -> str:
    """It is blank up to `start`. With no `line_breaks` it only hides what is protected."""
    parts, at = [], start
    for span in protected:
        kind = Kind.TAG if span.kind is Kind.BLOCK and not line_breaks else span.kind
        # A block is not yet a line break, so that lines are not joined across it.
        parts += [
            text[at : span.start],
            ("\f" if kind is Kind.BLOCK else kind) * (span.end - span.start),
        ]
        at = span.end
    hidden = "".join([*parts, text[at:]])
    if line_breaks is None:
        return " " * start + hidden
    view = list(hidden)
    for first, end, filler in _changes(hidden, line_breaks):
        view[first:end] = filler * (end - first)
    joined = "".join(view)
    return " " * start + (
        _EMOJI_AT_END.sub(_end_at_emoji, joined) if Kind.EMOJI in hidden else joined
    )


def _changes(text: str, line_breaks: LineBreaks) -> Iterator[tuple[int, int, str]]:
    for block in _blocks(text):
        marked = [line.marker > 0 for line in block]
        joins = [line_breaks == "join"] * (len(block) - 1)
        joins = list(_wraps(block)) if line_breaks == "auto" else joins
        for line, is_joined, is_marked in zip(block, [False, *joins], marked, strict=True):
            if not is_joined:
                yield line.start - len(line.indent), line.start + line.marker * is_marked, " "
            for gap in _COLUMN_GAP.finditer(text, line.start, line.end):
                yield gap.start(), gap.end(), "\n"
        for (line, following), is_joined in zip(pairwise(block), joins, strict=True):
            if is_joined:
                is_broken_word = line.body[-1] in "-\u00ad" and line.body[-2:-1].isalnum()
                is_tight = is_broken_word or _SPACELESS.match(line.body[-1])
                yield line.end, following.start, JOINER if is_tight else " "


def _blocks(text: str) -> Iterator[list[_Line]]:
    """Runs of lines with no blank one between, at one depth of quotation."""
    lines: list[tuple[int, _Line]] = []
    block = 0
    for match in _LINE.finditer(text):
        if body := match["body"].rstrip():
            marker, start = _MARKER.match(body), match.start("body")
            line = _Line(
                start, start + len(body), body, match["indent"], marker.end() if marker else 0
            )
            lines.append((block, line))
        block += not body or match["end"] in ("\f", "\u2029")
    for _, own in groupby(lines, lambda pair: (pair[0], pair[1].indent.count(">"))):
        yield [line for _, line in own]


def _wraps(block: list[_Line]) -> Iterator[bool]:
    """For each line but the last: whether its break is only where it met the margin."""
    widths = [line.width for line in block]
    margin = max(widths)
    ends = [number for number, line in enumerate(block) if _HAS_SENTENCE_END.search(line.body)]
    for number, (line, following) in enumerate(pairwise(block)):
        words, word = line.body[line.marker :].split(), following.body.split(None, 1)[0]
        room = margin - widths[number]
        is_full = NARROWEST <= margin <= WIDEST and room <= (
            2 if _SPACELESS.match(word) else len(word)
        )
        is_prose = bool(ends) and ends[-1] > number  # a sentence ends further on
        is_table = _COLUMN_GAP.search(line.body) or line.body[0] == "#"
        leads_on = bool(words) and words[-1] in _LEADING_ON
        if is_table or (following.marker and not (is_full and leads_on)):
            yield False
        elif _ENDS_SENTENCE.search(line.body):  # or an abbreviation, which the splitter knows
            yield word[0].islower() or bool(is_full and _ABBREVIATED.search(line.body))
        elif word[0].islower():
            is_clause = len(words) >= 3 or leads_on or line.body[-1] in "-\u00ad"
            yield (is_prose and (is_clause or word in _LINKS)) or (
                is_full and (is_prose or leads_on or len(block) == 2)
            )
        else:
            begins = word in _OPENERS or line.body[-1] == ":"
            yield (leads_on and (is_prose or is_full)) or (is_full and is_prose and not begins)


def _end_at_emoji(match: "regex.Match[str]") -> str:
    """One that a capital follows stands for a full stop, unless it stands for a word."""
    return str(match[0]) if match["word"].lower() in _LEADING_ON else "\n" * len(match[0])


def _columns(character: str) -> int:
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1
