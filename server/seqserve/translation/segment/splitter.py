"""Cuts a masked text into sentences, or into chunks, each of which fits the model.

What is too long is cut at the next finer level: a sentence into clauses, a clause into words, and a
word into characters. The parts are then packed together again, as evenly as they will go.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import regex
import sentencex

from seqserve.text.offsets import Span
from seqserve.translation.languages.words import FUNCTION_WORD, frequency
from seqserve.translation.segment.masked_text import INLINE_MASKS, JOINER, Mask
from seqserve.translation.segment.quotes import ends_in_quote, needs_what_precedes

WINDOW = 10_000  # characters that sentencex is given at once

_LETTER = regex.compile(r"\p{L}")
_LINE = regex.compile(r"[^\n\r\v\f\x85\u2028\u2029]+")
_PARAGRAPH_END = regex.compile(r"\n[^\S\n]*\n")
_SENTENCE_AND_LINE_END = regex.compile(r"\p{Sentence_Terminal}[\p{Pe}\p{Pf}\"']{0,3}[^\S\n]*\n")
_WORD = regex.compile(r"\S+")
_CLAUSE_END = regex.compile(r"[,;:](?=\s)|[，；：、]")
_CHARACTER = regex.compile(rf"[{INLINE_MASKS}]+|\X{JOINER}*")  # a protected span counts as one
_WORDLESS_MASKS = Mask.TAG + Mask.EMOJI + Mask.INLINE_TAG
# sentencex keeps a quotation or an aside together, and a translator would then drop most of it. So
# it is shown no quotation marks or brackets.
_FOR_SENTENCEX = str.maketrans(
    dict.fromkeys('"“”„«»‹›「」『』()[]（）' + JOINER + _WORDLESS_MASKS, " ")
    | dict.fromkeys(Mask.WORD + Mask.NUMBER, "X")
)
_SINGLE_QUOTE = regex.compile(r"(?<!\w)['‘’]|['’](?!\w)")
_TRIMMED = " \t\r\n\v\f\x85\u2028\u2029\u00a0\u3000\ufeff" + JOINER + _WORDLESS_MASKS
_BRACKETS = (("(", ")"), ("[", "]"), ("（", "）"))
# This is matched backwards from a cut, and finds the quotation marks that open the next sentence.
_OPENING_QUOTES = regex.compile(
    rf"(?r)(?:(?<=\s)[\"'“„‘»‹(\[{Mask.TAG}]+|(?<=\s)«\s?|[“‘「『（]+)\Z"
)
_CLOSING_QUOTES = regex.compile(r"[\"'”“’»«›」』)\]]+(?=\s)|[”’」』）]+")
_TITLE = regex.compile(
    r"\b(?:M|MM|Mme|Mrs?|Ms|Dr|Prof|Gen|Gov|Rep|Rev|Sen)\.\s*\Z"
)  # sentencex lacks some of these

_STOP_BEFORE_CAPITAL = regex.compile(
    r"(?<![\w.])(?P<word>\w{1,12}+(?:\.\w{1,2}+){0,3}+)\.[\"'”’)]?"
    r"(?=(?P<space> ++)[\"'“‘(]?(?P<next>\p{Lu}[\p{Ll}'’]*+)(?![.\w-]))"
)
_NEVER_LAST = frozenset("approx bzw c ca cf e.g eg esp ex ft i.e ie incl v vgl viz vs z.b".split())
_NO_TITLE = regex.compile(r"OK|Jan|Feb|Mar|Apr|Ju[nl]|Aug|Sept?|Oct|Nov|Dec|Mon|Tues?|Wed|Thu|Fri")
_OPENERS = frozenset("Call Click Let Please Thank Thanks Try Use".split())

Level = Callable[[Span], list[Span]]  # cuts a span into parts of one kind, such as words
CountedSpan = tuple[Span, int]  # with its number of tokens


def trim(masked: str, start: int, end: int) -> Span | None:
    """Return a span without the spaces, tags, emoji and unpaired brackets at its edges.

    Returns None if it has no letters, and so nothing to translate.
    """
    if not _LETTER.search(masked, start, end):
        return None
    part = masked[start:end]
    first = len(part) - len(part.lstrip(_TRIMMED).lstrip())
    last = len(part.rstrip(_TRIMMED).rstrip())
    for opening, closing in _BRACKETS:
        unclosed = part.count(opening) - part.count(closing)
        if unclosed > 0 and part[first] == opening:
            first += 1
        if unclosed < 0 and part[last - 1] == closing:
            last -= 1
    return _strip_spaces(masked, start + first, start + last)


def _strip_spaces(text: str, start: int, end: int) -> Span:
    part = text[start:end]
    return end - len(part.lstrip()), start + len(part.rstrip())


@dataclass(frozen=True)
class Splitter:
    """Splits one masked text for one model."""

    masked: str
    language: str  # whose abbreviations end no sentence
    count_tokens: Callable[[str], int]  # a quick count, of some masked text by itself
    max_tokens: int  # that the prompt leaves for the text
    excess_tokens: Callable[[Span], int]  # the exact count of a span in its prompt, less the limit

    def sentences(self) -> Iterator[Span]:
        """Yield the sentences, with any that is too long for the model in several parts."""
        for span in self.whole_sentences():
            yield from self._fit(span, [self._clauses, self._words, self._characters])

    def whole_sentences(self, within: Span | None = None) -> list[Span]:
        """Return the sentences that have letters, however long. A line break always ends one."""
        lines = (line.span() for line in _LINE.finditer(self.masked, *within or (0,)))
        spans = (trim(self.masked, *span) for line in lines for span in self._sentences(line))
        return [span for span in spans if span]

    def lines(self) -> list[Span]:
        """Return the lines that have letters, however long."""
        spans = (trim(self.masked, *line.span()) for line in _LINE.finditer(self.masked))
        return [span for span in spans if span]

    def chunks(self) -> list[Span]:
        """Return the fewest spans that fit the model, cut between paragraphs where possible."""
        (whole,) = self._spans_between([0, len(self.masked)])
        return self._fit(
            whole,
            [
                self._with_speakers(self._paragraphs),
                self._with_speakers(self._sentence_lines),
                self._with_speakers(self._sentences),
                self._sentences,
                self._words,
                self._characters,
            ],
        )

    def _fit(self, span: Span, levels: list[Level]) -> list[Span]:
        """Cut a span until every part fits the model.

        The quick counts of parts nearly add up to the exact count of the whole. Where they fall
        short, the parts are packed again into less room.
        """
        room, spans = self.max_tokens, [span]
        excess = self.excess_tokens(span)
        while excess > 0 and room > 0:
            spans = _pack_evenly(list(self._largest_parts(span, levels, room)), room)
            excess = max(map(self.excess_tokens, spans))
            room -= max(1, min(excess, room // 4))
        return spans

    def _largest_parts(self, span: Span, levels: list[Level], room: int) -> Iterator[CountedSpan]:
        """Cut a span at the first level, and any part of over `room` tokens at the next."""
        for start, end in levels[0](span):
            # A space before a word is part of its first token.
            has_space = self.masked[start - 1 : start].isspace()
            tokens = self.count_tokens(self.masked[start - 1 if has_space else start : end])
            if tokens > room and len(levels) > 1:
                yield from self._largest_parts((start, end), levels[1:], room)
            else:
                yield (start, end), tokens

    def _with_speakers(self, level: Level) -> Level:
        """Return a level that cuts as this one does, but never between a quote and its speaker."""

        def cut(span: Span) -> list[Span]:
            parts: list[Span] = []
            is_in_quote = False
            for start, end in level(span):
                text = self.masked[start:end]
                if parts and (is_in_quote or needs_what_precedes(text)):
                    parts[-1] = (parts[-1][0], end)
                else:
                    parts.append((start, end))
                is_in_quote = ends_in_quote(text, is_in_quote)
            return parts

        return cut

    def _paragraphs(self, span: Span) -> list[Span]:
        return self._cut_after(_PARAGRAPH_END, span)

    def _sentence_lines(self, span: Span) -> list[Span]:
        """Cut only after the lines that end a sentence, since the text may be wrapped."""
        return self._cut_after(_SENTENCE_AND_LINE_END, span)

    def _sentences(self, span: Span) -> list[Span]:
        start, end = span
        cuts: list[int] = []
        window_start = start
        while window_start < end:
            window_end = window_start + WINDOW
            window = self.masked[window_start : min(end, window_end)].translate(_FOR_SENTENCEX)
            window = _SINGLE_QUOTE.sub(" ", window)
            # The last sentence may only end because the window does, so the next one begins there.
            sentences = sentencex.get_sentence_boundaries(self.language, window)[:-1]
            cuts += [window_start + sentence["end_index"] for sentence in sentences]
            window_start = cuts[-1] if sentences and window_end < end else window_end
        adjusted = {cut for cut in map(self._adjust_cut, cuts) if cut}
        for match in _STOP_BEFORE_CAPITAL.finditer(self.masked, start, end):
            is_cut = not adjusted.isdisjoint(range(match.end(), match.end("space") + 2))
            if not is_cut and self._ends_sentence(match["word"], match["next"]):
                adjusted.add(match.end())
        return self._spans_between([start, *sorted(adjusted), end])

    def _ends_sentence(self, word: str, next_word: str) -> bool:
        """Return whether a reader would stop after what sentencex takes for an abbreviation."""
        if _TITLE.search(f"{word}.") or word.lower() in _NEVER_LAST or word.isdigit():
            return False
        # English has capitals only for names, which follow few abbreviations but titles.
        if self.language == "en" and (word.islower() or _NO_TITLE.fullmatch(word)):
            return True
        return next_word in _OPENERS or frequency(next_word, self.language) >= FUNCTION_WORD

    def _adjust_cut(self, cut: int) -> int | None:
        """Move a cut to the right side of any quotation mark. None means that no sentence ends."""
        if _TITLE.search(self.masked[max(0, cut - 8) : cut]):
            return None
        before = self.masked[max(0, cut - 64) : cut]
        if opening := _OPENING_QUOTES.search(before):
            return cut - len(opening[0])
        if closing := _CLOSING_QUOTES.match(self.masked, cut):
            before, cut = closing[0], closing.end()
        # A sentence goes on after a quotation if a small letter follows, as in `"Why?" she asked`.
        ends_quotation = _CLOSING_QUOTES.search(f"{before[-4:]} ")
        if ends_quotation and self.masked[cut : cut + 4].lstrip()[:1].islower():
            return None
        return cut

    def _clauses(self, span: Span) -> list[Span]:
        return self._cut_after(_CLAUSE_END, span)

    def _words(self, span: Span) -> list[Span]:
        return [word.span() for word in _WORD.finditer(self.masked, *span)]

    def _characters(self, span: Span) -> list[Span]:
        """Cut every few characters, since in a text with no spaces one token covers several."""
        starts = [character.start() for character in _CHARACTER.finditer(self.masked, *span)]
        step = max(1, self.max_tokens // 32)
        return self._spans_between([*starts[::step], span[1]])

    def _cut_after(self, ending: "regex.Pattern[str]", span: Span) -> list[Span]:
        ends = (match.end() for match in ending.finditer(self.masked, *span))
        return self._spans_between([span[0], *ends, span[1]])

    def _spans_between(self, cuts: list[int]) -> list[Span]:
        """Return the spans between the cuts that are not blank, without space at their edges."""
        return [
            _strip_spaces(self.masked, start, end)
            for start, end in pairwise(cuts)
            if self.masked[start:end].strip()
        ]


def sentence_spans(masked: str, language: str, within: Span | None = None) -> list[Span]:
    """Return the sentences of a masked text, or of a span of it, for no model in particular."""
    return Splitter(masked, language, len, 0, lambda _: 0).whole_sentences(within)


def _pack_evenly(parts: list[CountedSpan], room: int) -> list[Span]:
    """Pack the parts into the fewest spans, and make the largest of those as small as it can be."""
    fewest = len(_pack(parts, room))
    least_room = bisect_left(range(room), True, key=lambda size: len(_pack(parts, size)) <= fewest)
    largest_part = max(tokens for _, tokens in parts)
    return _pack(parts, max(least_room, min(room, largest_part)))


def _pack(parts: list[CountedSpan], room: int) -> list[Span]:
    """Join neighbouring parts greedily, into spans of at most `room` tokens."""
    spans: list[Span] = []
    used = 0
    for (start, end), tokens in parts:
        if spans and used + tokens <= room:
            spans[-1] = (spans[-1][0], end)
            used += tokens
        else:
            spans.append((start, end))
            used = tokens
    return spans
