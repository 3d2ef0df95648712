"""Extracts the features of every candidate of every span in a text.

Each span first gets its local features, from `surface_features.py` and `entity_features.py`. Then
the rest of the text is taken into account: spans of the same name share their context, and a short
name is compared with the longer names that contain it. Last, the features are adapted to the kind
of catalog. `weights.json` has each feature's weight.
"""

from collections import defaultdict
from typing import NamedTuple

from seqserve.catalog.coarse_types import PERSON, PLACE, tag_type
from seqserve.catalog.words import split_words
from seqserve.stages.annotate.linking import entity_features, surface_features
from seqserve.stages.annotate.linking.candidates import MentionSpan
from seqserve.stages.annotate.linking.document import TaggedDocument
from seqserve.stages.annotate.linking.firms import is_firm
from seqserve.stages.annotate.linking.lexicon import NAME_FILLERS
from seqserve.stages.annotate.linking.particles import FIRST_AFTER_CYRILLIC
from seqserve.stages.annotate.linking.profile import CatalogProfile
from seqserve.stages.annotate.linking.surface_features import Features

_MAX_LONGER_NAMES = 20  # for one word
_LONGER_NAME_CHARS = 100  # a tag of this length or more is not taken for a name

# Spans of one name all get the highest value of each support, and the lowest of each objection.
_SHARED_SUPPORT = ("near_words", "far_names", "beside", "next_word", "type_agrees")
_SHARED_OBJECTIONS = ("type_differs", "person_differs")
# A matching qualifier, as in `Oregon, Ohio`, settles which entity is meant.
_CANCELLED_BY_QUALIFIER = ("famous_elsewhere", "lesser_than_region", "other_region")
# In a user's own table no type is likelier than another, and popularity has no known scale.
_UNUSED_IN_OWN_TABLE = ("person", "place", "fame", "one_word_fame", "seniority", "untyped")
# An encyclopedia has all of a name's entities, so these would count popularity and context twice.
_UNUSED_IN_ENCYCLOPEDIA = (
    *("famous_itself", "famous_elsewhere", "other_medium", "alone_in_context"),
    *("work_differs", "no_country", "nationality", "ordinary_alias"),
)

_NamesByWord = dict[str, set[frozenset[str]]]  # each name is the set of its plain words


class FeaturisedSpan(NamedTuple):
    """A span, and the features of each of its candidates, in the same order."""

    span: MentionSpan
    candidate_features: list[Features]


def extract_features(
    document: TaggedDocument, spans: list[MentionSpan], profile: CatalogProfile
) -> list[FeaturisedSpan]:
    """Return each span with its candidates' features."""
    featurised = [FeaturisedSpan(span, _local_features(document, span, profile)) for span in spans]

    longer_names = _longer_names(document, spans)
    for span, candidate_features in featurised:
        if candidate_features[0]["has_model"]:  # `iPhone XS` is no other name than `iPhone`
            longer_names.pop(span.content_words[-1].plain, None)

    for repeats in _repeated_names(document, featurised):
        _share_context(repeats)

    for span, candidate_features in featurised:
        _add_longer_name_features(span, candidate_features, longer_names)
        _add_alone_in_context(candidate_features)
        for features in candidate_features:
            del features["has_model"]
            if features["beside"]:
                features |= dict.fromkeys(_CANCELLED_BY_QUALIFIER, 0)
            if profile.is_encyclopedia:
                features |= dict.fromkeys(_UNUSED_IN_ENCYCLOPEDIA, 0)
            else:
                features |= dict.fromkeys(_UNUSED_IN_OWN_TABLE, 0)
                doubt = _doubt_that_it_is_a_name(document, span, features)
                features["small_table"] = profile.smallness * (1 - doubt)
    return featurised


def _local_features(
    document: TaggedDocument, span: MentionSpan, profile: CatalogProfile
) -> list[Features]:
    """Return each candidate's features that depend on no other span."""
    word_range = range(document.word_index(span.start), document.word_index(span.end))
    may_be_product = not profile.is_encyclopedia and all(
        profile.coarse_types_of(candidate.entity).isdisjoint((PERSON, PLACE))
        for candidate in span.candidates
    )
    are_firms = all(is_firm(candidate.entity, profile) for candidate in span.candidates)
    span_features = surface_features.span_features(
        document, span, word_range, may_be_product, are_firms
    )
    context = entity_features.read_context(document, span, word_range)
    top_popularity = max(candidate.popularity for candidate in span.candidates)

    candidate_features = []
    for candidate in span.candidates:
        features = entity_features.prior_features(span, candidate, top_popularity, profile)
        features |= entity_features.context_features(span, candidate, context)
        features |= span_features
        features |= surface_features.name_features(document, span, candidate)
        features |= entity_features.type_features(candidate.entity, context, profile)
        features |= entity_features.fame_features(candidate, profile)
        candidate_features.append(features)
    if not profile.is_encyclopedia:
        _prefer_popularity_to_fame(candidate_features)
    return candidate_features


def _prefer_popularity_to_fame(candidate_features: list[Features]) -> None:
    """If the famous entity is a candidate, let the table's own popularity say who is likelier."""
    popularity_differs = any(features["popularity"] for features in candidate_features)
    if popularity_differs and any(features["famous_itself"] for features in candidate_features):
        for features in candidate_features:
            features["famous_itself"] = not features["lesser_than_region"]
            features["famous_elsewhere"] = 0


def _repeated_names(
    document: TaggedDocument, featurised: list[FeaturisedSpan]
) -> list[list[list[Features]]]:
    """Return the features of each name that occurs more than once: [names][spans][candidates].

    A span that is tagged as a person stays apart, since a person and a place may share a name.
    """
    repeats_by_name: dict[object, list[list[Features]]] = defaultdict(list)
    for span, candidate_features in featurised:
        if span.is_enclosed or candidate_features[0].get("inside_tag"):
            continue
        words = tuple(word.plain for word in span.words)
        entity_ids = tuple(candidate.entity.id for candidate in span.candidates)
        tag = document.tag_at.get(span.content_words[-1].start)
        is_person = tag is not None and tag_type(tag) == PERSON
        repeats_by_name[words, entity_ids, is_person].append(candidate_features)
    return [repeats for repeats in repeats_by_name.values() if len(repeats) > 1]


def _share_context(repeats: list[list[Features]]) -> None:
    """Give every span of one name the best context of any, so that all link to the same entity.

    `repeats` is [spans][candidates]. A span with a qualifier, such as `, Texas`, is left as it is.
    """
    pooled_by_candidate = []
    for across_spans in zip(*repeats, strict=True):
        pooled = {}
        for name in _SHARED_SUPPORT:
            pooled[name] = max(features.get(name, 0) for features in across_spans)
        for name in _SHARED_OBJECTIONS:
            pooled[name] = min(features.get(name, 0) for features in across_spans)
        pooled_by_candidate.append(pooled)
    for candidate_features in repeats:
        if any(features["beside"] for features in candidate_features):
            continue
        for features, pooled in zip(candidate_features, pooled_by_candidate, strict=True):
            features |= {name: value for name, value in pooled.items() if name in features}


def _longer_names(document: TaggedDocument, spans: list[MentionSpan]) -> _NamesByWord:
    """Index the text's names of several words by each of their words.

    The names are the tags, or the spans if there is no tagger.
    """
    if document.tags is None:
        offsets = [(span.start, span.end) for span in spans]
    else:
        short_tags = (tag for tag in document.tags if tag.end - tag.start < _LONGER_NAME_CHARS)
        offsets = [(tag.start, tag.end) for tag in short_tags]
    names_by_word: _NamesByWord = {}
    for start, end in offsets:
        name = frozenset(word.plain for word in document.words_within(start, end)) - NAME_FILLERS
        if len(name) < 2:
            continue
        for word in name:
            names = names_by_word.setdefault(word, set())
            if len(names) < _MAX_LONGER_NAMES:
                names.add(name)
    return names_by_word


def _add_longer_name_features(
    span: MentionSpan, candidate_features: list[Features], names_by_word: _NamesByWord
) -> None:
    """Compare each candidate for `Ford` with any longer name in the text, such as `Gerald Ford`."""
    span_words = {word.plain for word in span.content_words}
    names = names_by_word.get(span.content_words[-1].plain, ())
    longer_names = [name for name in names if name > span_words]
    for candidate, features in zip(span.candidates, candidate_features, strict=True):
        is_candidates_name = False
        if longer_names:
            title_words = {word.plain for word in split_words(candidate.entity.title or "")}
            is_candidates_name = any(name <= title_words for name in longer_names)
        features["own_longer_name"] = is_candidates_name
        features["other_longer_name"] = bool(longer_names) and not is_candidates_name


def _add_alone_in_context(candidate_features: list[Features]) -> None:
    """Mark the only one of several candidates that has any word in common with the context."""
    fitting = [features for features in candidate_features if features["near_words"]]
    for features in candidate_features:
        features["alone_in_context"] = False
    if len(fitting) == 1 and len(candidate_features) > 1:
        fitting[0]["alone_in_context"] = True


def _doubt_that_it_is_a_name(
    document: TaggedDocument, span: MentionSpan, features: Features
) -> float:
    """Return the doubt, from 0 to 1, that these words are the candidate's name at all.

    A small table is likely to be about its user's texts, but that is no reason to link such words.
    """
    if span.words[0].plain[:1] >= FIRST_AFTER_CYRILLIC:  # most taggers only guess at these scripts
        return 0
    if features.get("inside_tag") or features["fragment"]:
        return 1
    doubt = features.get("type_differs", 0)
    if features["lower_case"]:
        doubt = max(doubt, features["ordinary_uncapitalised"])
    if len(span.content_words) > 1:
        return doubt
    if document.tags is not None and not features["tagged"]:  # the tagger passed this word over
        if features["ordinary_uncapitalised"] > 0:
            return 1
        if features["short"]:
            doubt = max(doubt, features["ordinary"])
    if features["as_written"] and not features["acronym"]:
        # A capital makes a name of any word but a very common one.
        doubt = max(doubt, features["ordinary"] ** 2)
    return doubt
