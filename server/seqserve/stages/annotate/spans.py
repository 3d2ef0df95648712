"""Decodes a tagger's labels on tokens into mentions, which are always whole words.

The BIO, BIOES and BILOU schemes are all understood. A label with no prefix continues a span of its
type.
"""

import re
import unicodedata
from collections.abc import Set
from dataclasses import dataclass, replace
from statistics import fmean

from seqserve.contract.mention import Mention

_PREFIX_AND_TYPE = re.compile(r"(?:([BIESLU])[-_])?(.*)", re.DOTALL)
_STARTING_PREFIXES = ("B", "S", "U")  # begin, single, unit
_ENDING_PREFIXES = ("E", "L", "S", "U")  # end, last, single, unit
OUTSIDE = "O"


@dataclass
class LabelledToken:
    """A token at `text[start:end]`, or the tokens of one word together, and the tagger's label."""

    start: int
    end: int
    word_id: int | None  # the tokenizer's own number for the word
    label: str
    probability: float
    person_probability: float = 0.0


def split_label(label: str) -> tuple[str | None, str]:
    """Return a label's prefix, if it has one, and its type: `B-PER` gives B and PER."""
    match = _PREFIX_AND_TYPE.fullmatch(label)
    assert match is not None
    return match[1], match[2]


def decode_mentions(
    text: str, tokens: list[LabelledToken], break_offsets: Set[int] = frozenset()
) -> list[Mention]:
    """Return the spans that the labels mark. No span runs over one of the `break_offsets`.

    A mention's probability is the mean of its words'.
    """
    spans: list[tuple[str, list[LabelledToken]]] = []  # each span's type and words
    open_type = None  # the last span's type, while the next word may still join that span
    previous_end = 0
    for word in merge_into_words(text, tokens):
        prefix, entity_type = split_label(word.label)
        if open_type and not break_offsets.isdisjoint(range(previous_end, word.start)):
            open_type = None
        previous_end = word.end
        if entity_type == OUTSIDE or word.start in break_offsets:
            open_type = None
            continue
        if (
            entity_type == open_type
            and prefix not in _STARTING_PREFIXES
            and _may_share_a_name(text[spans[-1][1][-1].start], text[word.start])
        ):
            _, open_words = spans[-1]
            open_words.append(word)
        else:
            spans.append((entity_type, [word]))
        open_type = None if prefix in _ENDING_PREFIXES else entity_type
    return [
        Mention(
            words[0].start,
            words[-1].end,
            types=(entity_type,),
            probability=fmean(word.probability for word in words),
        )
        for entity_type, words in spans
    ]


def merge_into_words(text: str, tokens: list[LabelledToken]) -> list[LabelledToken]:
    """Join each word's tokens. It takes the label of its first, which taggers are trained on."""
    words: list[LabelledToken] = []
    for token in tokens:
        written = text[token.start : token.end]  # it may include white space
        start = token.end - len(written.lstrip())
        end = token.start + len(written.rstrip())
        if start >= end:
            continue
        while end < len(text) and _is_combining_mark(text[end]):  # the tokenizer dropped an accent
            end += 1
        if words and _continues_word(text, words[-1], token.word_id, start):
            words[-1].end = max(words[-1].end, end)
        else:
            words.append(replace(token, start=start, end=end))
    return words


def _continues_word(text: str, word: LabelledToken, word_id: int | None, start: int) -> bool:
    """Return whether the token that has this `word_id` and `start` belongs to `word`."""
    if start < word.end:  # one character can take several byte tokens
        return True
    # SentencePiece's words run from space to space, so they need cutting at punctuation, and
    # between the characters of scripts that have no spaces.
    return (
        word_id == word.word_id
        and _is_word_character(text[word.end - 1])
        and _is_word_character(text[start])
    )


def _may_share_a_name(first: str, second: str) -> bool:
    """Return whether words with these first characters can be parts of one name.

    A tagger runs a name on into a neighbour in a script that it hardly knows. Only the scripts of
    East Asia are mixed within a name, with each other and with Latin.
    """
    if (first + second).isascii() or not (first.isalpha() and second.isalpha()):
        return True
    if "W" in map(unicodedata.east_asian_width, (first, second)):
        return True
    return script_of(first) == script_of(second)


def script_of(letter: str) -> str:
    """Return the first word of a letter's Unicode name, such as LATIN or ARABIC."""
    return unicodedata.name(unicodedata.normalize("NFKD", letter)[0], "").partition(" ")[0]


def _is_word_character(character: str) -> bool:
    is_wide = unicodedata.east_asian_width(character) == "W"
    return _is_combining_mark(character) or (character.isalnum() and not is_wide)


def _is_combining_mark(character: str) -> bool:
    return unicodedata.category(character).startswith("M")
