"""Chooses among the entities that share an alias. The weights are in units of log popularity."""

import math
from bisect import bisect_left

from seqserve.catalog.entity import Entity
from seqserve.catalog.words import STOP_WORDS, Word, words

IS_TITLE = 1.0
AS_WRITTEN = 1.5  # the text has the alias's own capitals and punctuation
CONTEXT_WORD = 2.0
TYPE_AGREES = 1.0
CONTEXT_WINDOW = 20  # words on each side
STEM_CHARS = 5

# What the usual taggers' labels look like among a catalog's types.
_PERSON = {"human", "person", "people", "character", "actor", "singer", "author", "artist"}
_PLACE = {"city", "town", "country", "state", "region", "river", "place", "location", "continent"}
_GROUP = {"company", "business", "organization", "organisation", "team", "band", "university"}
_TYPE_WORDS = {"PER": _PERSON, "PERSON": _PERSON, "LOC": _PLACE, "GPE": _PLACE, "ORG": _GROUP}


def context(all_words: list[Word], start: int, end: int) -> set[str]:
    at = bisect_left(all_words, start, key=lambda word: word.start)
    near = all_words[max(0, at - CONTEXT_WINDOW) : at + CONTEXT_WINDOW]
    return _stems([word.plain for word in near if not start <= word.start < end])


def choose(
    candidates: list[tuple[Entity, float]], written: str, near: set[str], label: str | None
) -> tuple[Entity, float]:
    """The likeliest entity and its share. `label` is the tagger's type for the span."""
    entities = {entity.id: (entity, score) for entity, score in reversed(candidates)}
    if len(entities) == 1:
        return candidates[0][0], 1.0
    ranked = [
        (math.log1p(score) + _evidence(entity, written, near, label), entity)
        for entity, score in reversed(entities.values())
    ]
    top, best = max(ranked, key=lambda pair: pair[0])
    return best, 1 / sum(math.exp(score - top) for score, _ in ranked)


def _evidence(entity: Entity, written: str, near: set[str], label: str | None) -> float:
    title = entity.title or ""
    type_words = " ".join(entity.types).lower().split()
    about = [word.plain for word in words(f"{title} {entity.description}")] + type_words
    has_capitals = written != written.lower()
    agreeing = _TYPE_WORDS.get(label.upper(), {label.lower()}) if label else set()
    return (
        IS_TITLE * (title.partition(" (")[0].lower() == written.lower())
        + AS_WRITTEN * (has_capitals and written in entity.aliases)
        + CONTEXT_WORD * math.sqrt(len(near & _stems(about)))
        + TYPE_AGREES * (not agreeing.isdisjoint(type_words))
    )


def _stems(plain: list[str]) -> set[str]:
    return {word.removesuffix("s")[:STEM_CHARS] for word in plain if word not in STOP_WORDS}
