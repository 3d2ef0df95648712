"""Computes the features of a candidate's entity: its prior, its fit to the context, and its type.

Each key is also a key of `weights.json`. An entity's text is its title, description and types, and
it is compared with the context by the stems of their words.
"""

import math
import re
from functools import lru_cache
from typing import NamedTuple

from seqserve.catalog.coarse_types import HEAD_WORDS, PERSON, PLACE, tag_type
from seqserve.catalog.entity import CatalogEntity
from seqserve.catalog.words import STOP_WORDS, Word, split_words
from seqserve.contract.mention import Mention
from seqserve.stages.annotate.linking import fame
from seqserve.stages.annotate.linking.candidates import EntityCandidate, MentionSpan
from seqserve.stages.annotate.linking.document import TaggedDocument
from seqserve.stages.annotate.linking.lexicon import (
    MEDIUM_BY_WORD,
    SYNONYMS,
    TITLES,
    places_for_adjective,
)
from seqserve.stages.annotate.linking.profile import WIKIDATA_ID, CatalogProfile
from seqserve.stages.annotate.linking.surface_features import Features

# How many words on each side of a span count as its context.
_NEAR_WORDS = 20
_FAR_WORDS = 100
_MEDIUM_WORDS = 10

_QUALIFIER_START = re.compile(r",|\s\(|\sin\s")  # as in `Paris, Texas` or `Dune (novel)`
_QUALIFIER_WORDS = 3
# Captures `Texas` after `Paris`, but not the next item of a list such as `Paris, Rome, Oslo and`.
_REGION_AFTER = re.compile(r", ((?:[A-Z]\w+ ?){1,3})(?![\w ]|, [A-Z].{0,40} (?:and|or) )")
_REGION_AFTER_CHARS = 100
_STEM_CHARS = 5
_MAX_FAME = 4
_TYPICAL_WIKIDATA_NUMBER = 100_000  # among the items that texts name


class SpanContext(NamedTuple):
    """What surrounds a span. The sets of stems leave out those of the span's own words."""

    near_stems: set[str]
    far_name_stems: set[str]  # only of capitalised words
    qualifier_stems: set[str]  # of the few words after a comma, a bracket or `in`
    adjacent_stems: set[str]  # of one word on each side
    media: set[str]  # the kinds of work that nearby words speak of, such as "film"
    region: str | None  # what may be a state or a country, after a comma
    tag: Mention | None  # the tagger's mention at the span's last content word
    is_titled_person: bool  # it is tagged as a person, and follows a title such as `Mr`


def read_context(document: TaggedDocument, span: MentionSpan, word_range: range) -> SpanContext:
    """Return the context of a span. `word_range` has the indices of its words."""
    text, words = document.text, document.words
    first, end = word_range.start, word_range.stop

    def words_around(count: int) -> list[Word]:
        return words[max(0, first - count) : first] + words[end : end + count]

    span_stems = _stems(span.words)
    capitalised = document.capitalised_starts
    far_names = [word for word in words_around(_FAR_WORDS) if word.start in capitalised]
    has_qualifier = _QUALIFIER_START.match(text, span.end)
    qualifier = words[end : end + _QUALIFIER_WORDS] if has_qualifier else []
    region = _REGION_AFTER.match(text, span.end, span.end + _REGION_AFTER_CHARS)
    tag = document.tag_at.get(span.content_words[-1].start)
    is_person = tag is not None and tag_type(tag) == PERSON
    return SpanContext(
        near_stems=_stems(words_around(_NEAR_WORDS)) - span_stems,
        far_name_stems=_stems(far_names) - span_stems,
        qualifier_stems=_stems(qualifier) - span_stems,
        adjacent_stems=_stems(words_around(1)) - span_stems,
        media=_media([word.plain for word in words_around(_MEDIUM_WORDS)]),
        region=region[1] if region else None,
        tag=tag,
        is_titled_person=is_person and first > 0 and words[first - 1].plain in TITLES,
    )


def prior_features(
    span: MentionSpan, candidate: EntityCandidate, top_popularity: float, profile: CatalogProfile
) -> Features:
    """Return the features of how likely the candidate is, whatever the context."""
    log_popularity = math.log1p(candidate.popularity)
    against_catalog = min(_MAX_FAME, log_popularity - math.log1p(profile.median_popularity))
    return {
        "fame": against_catalog,
        "one_word_fame": against_catalog if len(span.content_words) == 1 else 0,
        "seniority": _seniority(candidate.entity.id),
        # It is 0 for the span's most popular candidate, and negative for the others.
        "popularity": log_popularity - math.log1p(top_popularity),
    }


def context_features(
    span: MentionSpan, candidate: EntityCandidate, context: SpanContext
) -> Features:
    """Return the features of how well the candidate fits its surroundings."""
    entity = candidate.entity
    entity_stems = _entity_stems(entity.title, entity.description, entity.types)
    return {
        "near_words": math.sqrt(len(context.near_stems & entity_stems)),
        "far_names": math.sqrt(len(context.far_name_stems & entity_stems)),
        "beside": bool(context.qualifier_stems & entity_stems),
        "next_word": bool(context.adjacent_stems & entity_stems),
        # It matches inexactly, and a rival matches exactly.
        "outranked": candidate.match_kind != "exact" and span.candidates[0].match_kind == "exact",
        # The text speaks of a novel, say, and the entity is a film.
        "other_medium": bool(context.media) and _is_of_another_medium(entity, context.media),
        "other_region": (
            context.region is not None and fame.lies_elsewhere(context.region, entity.description)
        ),
    }


def type_features(entity: CatalogEntity, context: SpanContext, profile: CatalogProfile) -> Features:
    """Return the features of the entity's type, and of whether the tagger's label agrees."""
    coarse = profile.coarse_types_of(entity)
    features: Features = {
        "person": PERSON in coarse,
        "place": PLACE in coarse,
        "untyped": not coarse and not entity.types,
        "language": any(name.endswith("language") for name in entity.types),
    }
    if tag := context.tag:
        label = tag_type(tag)
        agrees = label in coarse or label.lower() in map(str.lower, entity.types)
        both_are_coarse = label in HEAD_WORDS and bool(coarse)
        either_is_person = label == PERSON or PERSON in coarse
        features["type_agrees"] = tag.probability if agrees else 0
        features["type_differs"] = tag.probability if both_are_coarse and not agrees else 0
        # The tagger sees a person or a place, and nothing says that the film of that name is meant.
        media = _media_of(entity)
        is_work = bool(media) and not coarse and media.isdisjoint(context.media)
        features["work_differs"] = tag.probability if is_work and label in (PERSON, PLACE) else 0
        features["person_differs"] = tag.probability if either_is_person and not agrees else 0
    features["titled_but_no_person"] = context.is_titled_person and PERSON not in coarse
    return features


def fame_features(candidate: EntityCandidate, profile: CatalogProfile) -> Features:
    """Return the features of whether the entity is what its name is famous for."""
    entity, name = candidate.entity, candidate.name
    description = " ; ".join([entity.description, *entity.types])
    standing = fame.standing(
        name,
        description=description,
        coarse_types=profile.coarse_types_of(entity),
        has_types=bool(entity.types),
        is_likely_town=profile.has_few_regions and not entity.types,
    )
    is_lesser_than_region = fame.is_former_country(
        name, entity.title or "", entity.description
    ) or (standing == fame.NAMESAKE and fame.is_region(name))
    return {
        "famous_itself": standing == fame.FAMOUS and not is_lesser_than_region,
        "famous_elsewhere": standing == fame.NAMESAKE and not is_lesser_than_region,
        "no_country": bool(entity.types) and fame.is_other_than_country(name, description),
        "nationality": any(map(fame.is_region, places_for_adjective(name.lower()))),
        # The name is a state's or a country's, and this entity is something else.
        "lesser_than_region": is_lesser_than_region,
    }


def _seniority(entity_id: str) -> float:
    """Score a Wikidata id by how low it is: what most people write about was entered first."""
    match = WIKIDATA_ID.fullmatch(entity_id)
    return math.log10(_TYPICAL_WIKIDATA_NUMBER / int(match[1])) if match else 0


def _is_of_another_medium(entity: CatalogEntity, context_media: set[str]) -> bool:
    entity_media = _media_of(entity)
    return bool(entity_media) and entity_media.isdisjoint(context_media)


def _media_of(entity: CatalogEntity) -> set[str]:
    return _media(" ".join([entity.description, *entity.types]).lower().split())


def _media(words: list[str]) -> set[str]:
    return {MEDIUM_BY_WORD[word] for word in words if word in MEDIUM_BY_WORD}


@lru_cache(10_000)
def _entity_stems(title: str | None, description: str, types: tuple[str, ...]) -> set[str]:
    return _stems(split_words(" ".join([title or "", description, *types])))


def _stems(words: list[Word]) -> set[str]:
    """Return the first few letters of each word that is no stop word, with synonyms made alike."""
    singulars = (word.plain.removesuffix("s") for word in words if word.plain not in STOP_WORDS)
    return {SYNONYMS.get(singular, singular)[:_STEM_CHARS] for singular in singulars}
