"""Resolves a short name to the full name before it, as in `Gerald Ford spoke. Later Ford left.`

The short name becomes a copy of the full name's mention. So if a person's full name has no link,
the short name loses its link too, even if the catalog has a Ford.
"""

from dataclasses import replace
from typing import NamedTuple

from seqserve.catalog.coarse_types import PERSON, coarse_types, tag_type
from seqserve.catalog.words import STOP_WORDS
from seqserve.contract.mention import Mention
from seqserve.stages.annotate.linking.document import TaggedDocument
from seqserve.stages.annotate.linking.lexicon import CALENDAR_WORDS, TITLES, commonness
from seqserve.stages.annotate.matches import drop_overlaps


class _FullName(NamedTuple):
    mention: Mention
    is_person: bool


def resolve_short_names(document: TaggedDocument, mentions: list[Mention]) -> list[Mention]:
    """Return the mentions, with each short name changed to match the last full name that has it.

    A capitalised word that is in no mention becomes one, if it is such a short name.
    """
    covered = {offset for mention in mentions for offset in range(mention.start, mention.end)}
    loose_words = [
        Mention(word.start, word.end)
        for word in document.words
        if word.start in document.capitalised_starts and word.start not in covered
    ]
    full_name_by_word: dict[str, _FullName] = {}
    resolved = []
    for mention in drop_overlaps([*mentions, *loose_words]):
        all_words = document.words_within(mention.start, mention.end)
        words = [word.plain for word in all_words if word.plain not in TITLES]
        tag = document.tag_at.get(mention.start)
        full_name = full_name_by_word.get(words[0]) if len(words) == 1 else None
        if full_name and _refers_to(full_name, mention, tag):
            resolved.append(replace(full_name.mention, start=mention.start, end=mention.end))
        elif mention.start in covered:
            resolved.append(mention)
            if len(words) > 1:
                is_person = _is_person(mention, tag)
                for word in _short_names(mention, words, tag, is_person):
                    full_name_by_word[word] = _FullName(mention, is_person)
    return resolved


def _refers_to(full_name: _FullName, mention: Mention, tag: Mention | None) -> bool:
    """Return whether a mention of one word means the full name that has that word."""
    if not mention.id:
        return True
    # A word that is already linked is overruled only by a person's name, and only if the tagger
    # does not take it for a place or a group.
    return full_name.is_person and (tag is None or tag_type(tag) == PERSON)


def _is_person(mention: Mention, tag: Mention | None) -> bool:
    if mention.id and PERSON in coarse_types(mention.types):
        return True
    return tag is not None and tag_type(tag) == PERSON


def _short_names(
    mention: Mention, words: list[str], tag: Mention | None, is_person: bool
) -> list[str]:
    """Return the words of a full name that may later stand for it."""
    may_be_person = tag is None and bool(mention.id) and not mention.types
    if not (is_person or may_be_person) or "of" in words[:-1] or "the" in words[:-1]:
        return []
    has_first_name = tag is not None and STOP_WORDS.isdisjoint(words)
    edge_words = [words[0], words[-1]] if has_first_name else [words[-1]]
    return [
        word
        for word in edge_words
        if len(word) > 1 and word not in CALENDAR_WORDS and (is_person or not commonness(word))
    ]
