"""Generates candidates: finds each span that could be a name, with the entities that it could name.

A span is a run of words that is one of the catalog's aliases, and is spelt as that alias is. A span
that the tagger has marked also gets inexact candidates, such as a country for `Serbian`. Spans may
overlap, and the linker chooses among them once they are scored.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from seqserve.catalog.coarse_types import GROUP, tag_type
from seqserve.catalog.entity import Catalog, CatalogEntity
from seqserve.catalog.names import name_variants
from seqserve.catalog.words import (
    MAX_ALIAS_WORDS,
    STOP_WORDS,
    Word,
    alias_keys,
    fold_letters,
    spaced_key,
)
from seqserve.stages.annotate.linking import spelling
from seqserve.stages.annotate.linking.document import TaggedDocument
from seqserve.stages.annotate.linking.fame import is_region
from seqserve.stages.annotate.linking.firms import firms_by_part
from seqserve.stages.annotate.linking.lexicon import CALENDAR_WORDS, TITLES, places_for_adjective
from seqserve.stages.annotate.linking.profile import CatalogProfile
from seqserve.stages.annotate.matches import AliasMatch

_ARTICLES = ("the", "a", "an")
_DATES_AND_TITLES = CALENDAR_WORDS | TITLES
_MIN_INEXACT_KEY_CHARS = 4
_CACHED_KEYS = 5000


class EntityCandidate(NamedTuple):
    """An entity that a span could name."""

    entity: CatalogEntity
    popularity: float  # under this name. It is the candidate's prior.
    name: str  # the alias that matched, or the variant of it that did
    # A "near" name differs from the text by `the` or by a plural's `s`. An "adjective" match is
    # that of Serbia to `Serbian`. A "part" is that of a firm's name, as `firms.py` finds it.
    match_kind: Literal["exact", "near", "adjective", "part"] = "exact"


@dataclass(eq=False)
class MentionSpan:
    """A possible mention at `text[start:end]`, and its candidates."""

    start: int
    end: int
    words: list[Word]
    content_words: list[Word]  # those that tell it from other names. There is at least one.
    candidates: list[EntityCandidate]
    is_enclosed: bool = False  # by a longer span
    encloses: bool = False  # a shorter span


class CandidateGenerator:
    """Finds a text's spans and their candidates in one catalog."""

    def __init__(self, catalog: Catalog, profile: CatalogProfile) -> None:
        self._catalog = catalog
        self._is_encyclopedia = profile.is_encyclopedia
        self._firms_by_part = firms_by_part(catalog, profile)
        self._look_up = lru_cache(_CACHED_KEYS)(self._look_up_uncached)

    def find_spans(self, document: TaggedDocument) -> list[MentionSpan]:
        """Return the spans that have candidates, in the text's order.

        It also sets the document's `alias_word_starts`.
        """
        span_by_words: dict[tuple[Word, ...], MentionSpan] = {}
        for match in document.find_aliases(self._look_up, self._has_prefix):
            if span := _span_of_match(document, match):
                span_by_words[tuple(span.words)] = span
        document.alias_word_starts = {word.start for words in span_by_words for word in words}

        for tag in document.tags or ():
            words = document.words_within(tag.start, tag.end)
            if 0 < len(words) <= MAX_ALIAS_WORDS and not _is_date_or_title(words):
                tagged_span = _new_span(document, tag.start, tag.end, words, candidates=[])
                span = span_by_words.setdefault(tuple(words), tagged_span)
                self._add_inexact_candidates(span)
                if not span.candidates and tag_type(tag) == GROUP:
                    rows = self._firms_by_part.get(" ".join(word.plain for word in words), ())
                    span.candidates += [EntityCandidate(row, 0, part, "part") for row, part in rows]

        spans = [span for span in span_by_words.values() if span.candidates]
        spans = _drop_redundant(spans, document)
        _mark_nesting(spans)
        return spans

    def has_name(self, text: str) -> bool:
        """Return whether this is an alias, or the part of a firm's name that people say."""
        key = spaced_key(text)
        return key in self._firms_by_part or (self._has_prefix(key) and bool(self._look_up(key)))

    def _add_inexact_candidates(self, span: MentionSpan) -> None:
        key = " ".join(word.plain.casefold() for word in span.words)
        known_ids = {candidate.entity.id for candidate in span.candidates}
        for candidate in self._inexact_candidates(key, has_exact=bool(known_ids)):
            if candidate.entity.id not in known_ids:
                known_ids.add(candidate.entity.id)
                span.candidates.append(candidate)

    def _inexact_candidates(self, key: str, has_exact: bool) -> Iterator[EntityCandidate]:
        if len(key) < _MIN_INEXACT_KEY_CHARS:
            return
        if self._is_encyclopedia:
            for place in places_for_adjective(key):
                if candidates := self._look_up(place):
                    yield candidates[0]._replace(match_kind="adjective")
        if (self._is_encyclopedia or not has_exact) and not is_region(key):  # Peru is not Perus
            near_keys = (f"the {key}", key.removeprefix("the "), f"{key}s", key.removesuffix("s"))
            for near_key in near_keys:
                if near_key != key:
                    for candidate in self._look_up(near_key):
                        yield candidate._replace(match_kind="near")

    def _has_prefix(self, key: str) -> bool:
        return any(map(self._catalog.has_prefix, {key, fold_letters(key)}))

    def _look_up_uncached(self, key: str) -> list[EntityCandidate]:
        """Return a key's candidates. An entity comes once for each of its names with that key."""
        candidates = []
        for key_form in dict.fromkeys((key, fold_letters(key))):
            for entity, popularity in self._catalog.candidates(key_form):
                if self._is_encyclopedia and (entity.title or "").islower():  # a common noun
                    continue
                names = (name for alias in entity.aliases for name in name_variants(alias))
                for name in names:
                    if key_form in alias_keys(name):
                        candidates.append(EntityCandidate(entity, popularity, name))
        return candidates


def _new_span(
    document: TaggedDocument,
    start: int,
    end: int,
    words: list[Word],
    candidates: list[EntityCandidate],
) -> MentionSpan:
    """Make a span, and pick its content words.

    Stop words are left out, unless the span has nothing else, as in `The Who`. A stop word with a
    capital also counts, as in `at Five Guys`, but an article does not.
    """
    if all(word.plain in STOP_WORDS for word in words):
        return MentionSpan(start, end, words, words, candidates)
    capitalised_starts = document.capitalised_starts if document.is_cased else ()
    content_words = [
        word
        for word in words
        if word.plain not in STOP_WORDS
        or (word.start in capitalised_starts and word.plain not in _ARTICLES)
    ]
    return MentionSpan(start, end, words, content_words, candidates)


def _is_date_or_title(words: list[Word]) -> bool:
    """Return whether this is one word such as `Friday` or `Sen`."""
    return len(words) == 1 and words[0].plain in _DATES_AND_TITLES


def _span_of_match(
    document: TaggedDocument, match: AliasMatch[EntityCandidate]
) -> MentionSpan | None:
    """Return the match's span, with the candidates whose names are spelt so. None if none is."""
    text = document.text
    if _is_date_or_title(match.words):
        is_tagged_date = match.start in document.tag_at and match.words[0].plain in CALENDAR_WORDS
        is_acronym = text[match.start : match.end].isupper() and document.is_cased
        if not is_tagged_date and not is_acronym:
            return None

    # A name's symbols extend its offsets: those of `Yahoo!` differ from those of `Yahoo`.
    candidates_by_offsets: dict[tuple[int, int], dict[str, EntityCandidate]] = {}
    for candidate in match.candidates:
        name = candidate.name
        offsets = spelling.match_symbols(name, text, match.start, match.end)
        if offsets is None:
            continue
        start, end = offsets
        written = text[start:end].lower() if document.is_all_capitals else text[start:end]
        if not match.has_content and not spelling.has_symbols(name, text, start, end):
            # `US` and `The Who` are names only when they are written just so.
            is_capitalised = match.words[-1].start in document.capitalised_starts
            if not is_capitalised or written.rstrip(".") != name.rstrip("."):
                continue
        if spelling.is_miscased(name, written, match.words, document.is_cased):
            continue
        candidate_by_id = candidates_by_offsets.setdefault(offsets, {})
        if candidate.entity.id not in candidate_by_id or name == written:
            candidate_by_id[candidate.entity.id] = candidate
    if not candidates_by_offsets:
        return None

    # They all become one span, with the widest offsets.
    merged: dict[str, EntityCandidate] = {}
    for candidate_by_id in candidates_by_offsets.values():
        merged |= candidate_by_id
    starts, ends = zip(*candidates_by_offsets, strict=True)
    return _new_span(document, min(starts), max(ends), match.words, list(merged.values()))


def _drop_redundant(spans: list[MentionSpan], document: TaggedDocument) -> list[MentionSpan]:
    """Drop a span if better ones have all its content words, and the same first candidate.

    `Obama` within `Barack Obama` adds nothing, and nor does `the Beatles` around `Beatles`. A span
    that is exactly a tag is always kept. The result is in the text's order.
    """
    covered: set[tuple[int, str]] = set()  # pairs of a word's start and an entity's id
    kept = []
    for span in sorted(spans, key=lambda span: (-len(span.content_words), len(span.words))):
        entity_id = span.candidates[0].entity.id
        claims = [(word.start, entity_id) for word in span.content_words]
        tag = document.tag_at.get(span.start)
        is_tag = tag is not None and (tag.start, tag.end) == (span.start, span.end)
        if is_tag or not covered.issuperset(claims):
            kept.append(span)
            covered.update(claims)
    return sorted(kept, key=lambda span: span.start)


def _mark_nesting(spans: list[MentionSpan]) -> None:
    """Set `is_enclosed` and `encloses`, where a longer span has all of another's content words."""
    spans_by_word: dict[Word, list[MentionSpan]] = defaultdict(list)
    for span in spans:
        for word in span.words:
            spans_by_word[word].append(span)
    for inner in spans:
        content = inner.content_words
        for outer in spans_by_word[content[0]]:
            if len(outer.content_words) > len(content) and content[-1] in outer.words:
                inner.is_enclosed = True
                outer.encloses = True
