"""Turns the spans that an annotator takes for people into whole names, and no more than names."""

import unicodedata
from collections.abc import Iterator

import regex
import wordfreq

from seqserve.text.offsets import Span

# How frequent a word is in English, on the Zipf scale: 3 is once in a million words, and 6 is once
# in a thousand. `will` and `long` are everyday words, and `john` and `mark` are not.
EVERYDAY_ZIPF = 5.5
_RARE_ZIPF = 3.3
_LIKELY_PROBABILITY = 0.35  # A less likely word is taken for a name only if it is rare.

_NAMES_OF_NUMBERS = frozenset("bic cvc cvv iban ipv ssn".split())  # which are rare elsewhere

_TAG_OR_NAME = regex.compile(
    r"</?\w[^<>]{0,2000}>|(?P<name>\w(?:[^<>\[\]{}()|*`\"“”=:;/\\\t\r\n]*[\w\p{M}])?)"
)
_POSSESSIVE = regex.compile(r"(?<=\w)['’]s\Z")
_NEXT_WORD = regex.compile(r"(?: \p{L}\.?){0,2}[ -](?P<word>[\p{L}\p{M}]{2,})")
_PREVIOUS_WORD = regex.compile(r"(?r)(?P<word>[\p{L}\p{M}]{2,})[ -](?:\p{L}\.? ){0,2}")
_MARKS = regex.compile(r"\p{M}+")


def name_spans(text: str, start: int, end: int) -> Iterator[Span]:
    """Yield the names in a span. It is cut at tags and brackets, and grown over missed words."""
    for part in _TAG_OR_NAME.finditer(text, start, end):
        is_name_of_tag = text.endswith(("<", "</"), 0, part.start())
        if not part["name"] or is_name_of_tag:
            continue
        name = _POSSESSIVE.sub("", part["name"])
        first, last = part.start(), part.start() + len(name)
        before = _PREVIOUS_WORD.match(text, max(0, first - 80), first)
        if before and _may_extend(name, before["word"]):
            first = before.start()
        if (after := _NEXT_WORD.match(text, last)) and _may_extend(name, after["word"]):
            last = after.end()
        yield first, last


def is_plausible_name(word: str, probability: float, is_text_cased: bool) -> bool:
    """Return whether to remove a word that the tagger gives only this chance of naming a person."""
    if is_text_cased and word.islower():
        return False
    return probability >= _LIKELY_PROBABILITY or _is_rare(word)


def is_as_frequent_as(folded_word: str, zipf: float) -> bool:
    """Return whether a word is at least so frequent in English."""
    # The list is read directly, as the library's lookup would keep each word that it is asked for.
    frequency: float = wordfreq.get_frequency_dict("en", "small").get(folded_word, 0)
    return bool(frequency >= 10 ** (zipf - 9))


def fold(word: str) -> str:
    """Return a word without its capitals and accents."""
    if word.isascii():
        return word.lower()
    folded: str = _MARKS.sub("", unicodedata.normalize("NFKD", word.casefold()))
    return folded


def _may_extend(name: str, word: str) -> bool:
    """A rare word beside a name, and in the same letter case, is most often a part of it."""
    has_same_case = name[0].isupper() == word[0].isupper()
    return has_same_case and _is_rare(word)


def _is_rare(word: str) -> bool:
    folded = fold(word)
    return folded not in _NAMES_OF_NUMBERS and not is_as_frequent_as(folded, _RARE_ZIPF)
