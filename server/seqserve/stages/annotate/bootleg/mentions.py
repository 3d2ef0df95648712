"""Finds the mentions that Bootleg would. It asks spaCy which words are nouns; we have to guess."""

import re
from itertools import pairwise

from seqserve.catalog.entity_db import EntityDb
from seqserve.catalog.words import STOP_WORDS, Word, words
from seqserve.stages.annotate.bootleg.english import is_nounlike
from seqserve.stages.annotate.matches import Match, find_matches, is_capitalised, without_overlaps

MAX_WORDS = 6
_ENDS_ABBREVIATED = re.compile(r"\b(\w\.\w|jr|sr|inc|bros)\.$", re.IGNORECASE)


def find_mentions(text: str, database: EntityDb) -> list[tuple[int, int, list[str]]]:
    """The start, the end and the candidates' ids of each."""
    all_words = words(text)
    nouns = {word for i, word in enumerate(all_words) if is_nounlike(text, all_words, i)}
    # Bootleg takes no mention out of a run of nouns, such as `apple` from `apple pie`.
    joints = {
        position
        for left, right in pairwise(all_words)
        if {left, right} <= nouns and _are_one_phrase(text, left, right, database)
        for position in (left.end, right.start)
    }
    found = [
        match
        for match in find_matches(all_words, database.ids, database.has_prefix)
        if len(match.words) <= MAX_WORDS
        and not nouns.isdisjoint(match.words)
        and joints.isdisjoint((match.start, match.end))
        and _has_clean_edges(text, match, all_words[0])
    ]
    found.sort(key=lambda match: -len(match.words))
    return [
        (
            match.start,
            match.end + _is_abbreviated(text, match),
            list(dict.fromkeys(match.candidates)),
        )
        for match in without_overlaps(found, lambda match: range(match.start, match.end))
    ]


def _are_one_phrase(text: str, left: Word, right: Word, database: EntityDb) -> bool:
    """Only where both are surely nouns: an unknown verb beside a name must not hide it."""
    return text[left.end : right.start] == " " and (
        (is_capitalised(text, left) and is_capitalised(text, right))
        or all(database.ids(word.plain) for word in (left, right))
    )


def _has_clean_edges(text: str, match: Match[str], opening: Word) -> bool:
    first, last = match.words[0], match.words[-1]
    if last.plain in STOP_WORDS and not _is_abbreviated(text, match):
        return False
    return first.plain not in STOP_WORDS or first == opening or text[first.start].isupper()


def _is_abbreviated(text: str, match: Match[str]) -> bool:
    return bool(_ENDS_ABBREVIATED.search(text[match.start : match.end + 1]))
