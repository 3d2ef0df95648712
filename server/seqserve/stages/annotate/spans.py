"""From a tagger's labels on tokens to whole-word spans of the text."""

import re
import unicodedata
from collections.abc import Set
from dataclasses import dataclass
from statistics import fmean

from seqserve.contract.mention import Mention

# BIO, BIOES and BILOU. A label with no prefix continues a span of its type.
_LABEL = re.compile(r"(?:([BIESLU])[-_])?(.*)", re.DOTALL)


@dataclass
class Tagged:
    start: int
    end: int
    word: int | None  # the tokenizer's own word number
    label: str
    probability: float


def mentions(text: str, tokens: list[Tagged], breaks: Set[int] = frozenset()) -> list[Mention]:
    """No span runs over one of the `breaks`."""
    spans: list[tuple[str, list[Tagged]]] = []
    open_type = None
    for word in _words(text, tokens):
        match = _LABEL.fullmatch(word.label)
        assert match is not None
        prefix, kind = match.groups()
        if open_type and not breaks.isdisjoint(range(spans[-1][1][-1].end, word.start)):
            open_type = None
        if kind == "O" or word.start in breaks:
            open_type = None
            continue
        if kind == open_type and prefix not in ("B", "S", "U"):
            spans[-1][1].append(word)
        else:
            spans.append((kind, [word]))
        open_type = None if prefix in ("E", "L", "S", "U") else kind
    return [
        Mention(
            words[0].start, words[-1].end, None, None, (kind,), fmean(w.probability for w in words)
        )
        for kind, words in spans
    ]


def _words(text: str, tokens: list[Tagged]) -> list[Tagged]:
    """A word takes the label of its first token, which is the one that taggers are trained on."""
    words: list[Tagged] = []
    for token in tokens:
        piece = text[token.start : token.end]
        start, end = token.end - len(piece.lstrip()), token.start + len(piece.rstrip())
        if start >= end:
            continue
        while end < len(text) and _is_mark(text[end]):  # an accent that the tokenizer dropped
            end += 1
        if words and _continues(text, words[-1], token.word, start):
            words[-1].end = max(words[-1].end, end)
        else:
            words.append(Tagged(start, end, token.word, token.label, token.probability))
    return words


def _continues(text: str, previous: Tagged, word: int | None, start: int) -> bool:
    if start < previous.end:  # a character in several byte tokens
        return True
    # SentencePiece's words run from space to space, so they need cutting at punctuation, and
    # between the characters of scripts that have no spaces.
    return word == previous.word and _joins(text[previous.end - 1]) and _joins(text[start])


def _joins(character: str) -> bool:
    is_wide = unicodedata.east_asian_width(character) == "W"
    return _is_mark(character) or (character.isalnum() and not is_wide)


def _is_mark(character: str) -> bool:
    return unicodedata.category(character).startswith("M")
