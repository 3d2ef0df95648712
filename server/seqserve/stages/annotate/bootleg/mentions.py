"""Finds nearly the mentions that Bootleg would: the longest aliases that have a noun.

Bootleg asks spaCy which words are nouns. We guess, in `english.py`, so a few mentions differ.
"""

import re
from itertools import pairwise
from typing import NamedTuple

from seqserve.catalog.entity_db import EntityDb
from seqserve.catalog.words import STOP_WORDS, Word, split_words
from seqserve.stages.annotate.bootleg.english import is_probably_noun
from seqserve.stages.annotate.matches import AliasMatch, drop_overlaps, find_matches, is_capitalised

_MAX_MENTION_WORDS = 6
_FINAL_ABBREVIATION = re.compile(r"\b(\w\.\w|jr|sr|inc|bros)\.$", re.IGNORECASE)


class BootlegSpan(NamedTuple):
    """A mention at `text[start:end]` that is yet to be linked, and the entities it could name."""

    text: str
    start: int
    end: int
    candidate_ids: list[str]


def find_spans(text: str, database: EntityDb) -> list[BootlegSpan]:
    """Return the text's mentions in order. Where two overlap, the one with more words is kept."""
    words = split_words(text)
    nouns = {word for index, word in enumerate(words) if is_probably_noun(text, words, index)}
    # Bootleg takes no mention out of a run of nouns, such as `apple` from `apple pie`.
    offsets_inside_phrases: set[int] = set()
    for left, right in pairwise(words):
        if left in nouns and right in nouns and _are_one_phrase(text, left, right, database):
            offsets_inside_phrases.update((left.end, right.start))
    matches = [
        match
        for match in find_matches(words, database.candidate_ids, database.has_prefix)
        if len(match.words) <= _MAX_MENTION_WORDS
        and not nouns.isdisjoint(match.words)
        and offsets_inside_phrases.isdisjoint((match.start, match.end))
        and not _has_stop_word_at_edge(text, match, opening_word=words[0])
    ]
    matches.sort(key=lambda match: len(match.words), reverse=True)
    spans = []
    for match in drop_overlaps(matches):
        end = match.end + 1 if _ends_in_abbreviation(text, match) else match.end  # with its dot
        spans.append(BootlegSpan(text, match.start, end, list(dict.fromkeys(match.candidates))))
    return spans


def _are_one_phrase(text: str, left: Word, right: Word, database: EntityDb) -> bool:
    """Return whether two likely nouns are adjacent, and surely both nouns.

    They must both be capitalised, or both be aliases: an unknown verb must not hide a name.
    """
    if text[left.end : right.start] != " ":
        return False
    if is_capitalised(text, left) and is_capitalised(text, right):
        return True
    return bool(database.candidate_ids(left.plain) and database.candidate_ids(right.plain))


def _has_stop_word_at_edge(text: str, match: AliasMatch[str], opening_word: Word) -> bool:
    """Return whether a stop word ends the match, or starts it in lower case within the text."""
    first, last = match.words[0], match.words[-1]
    if last.plain in STOP_WORDS and not _ends_in_abbreviation(text, match):
        return True
    return first.plain in STOP_WORDS and first != opening_word and not text[first.start].isupper()


def _ends_in_abbreviation(text: str, match: AliasMatch[str]) -> bool:
    return bool(_FINAL_ABBREVIATION.search(text[match.start : match.end + 1]))
