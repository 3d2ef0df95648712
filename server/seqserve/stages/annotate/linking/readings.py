"""Every stretch of a text that could be a name of the catalog's, with what it could name."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from seqserve.catalog import names
from seqserve.catalog.entity import Catalog, Entity
from seqserve.catalog.words import MAX_WORDS, STOP_WORDS, Word, folded, keys, words
from seqserve.contract.mention import Mention
from seqserve.stages.annotate.lines import unwrapped
from seqserve.stages.annotate.linking import particles, spelling
from seqserve.stages.annotate.linking.lexicon import CALENDAR, TITLES, homelands
from seqserve.stages.annotate.matches import C, Match, find_matches, is_capitalised

ARTICLES = ("the", "a", "an")
KEYS_KEPT = 5000
PARTICLE_REACH = 6  # words, of a name whose last has an ending


class Document:
    def __init__(self, text: str, tags: list[Mention] | None) -> None:
        """`tags` is None where there is no tagger."""
        self.text = text = unwrapped(text)
        self.words = words(text)
        self.tags = tags = tags and [
            replace(tag, end=spelling.with_last_dot(text, tag.end)) for tag in tags
        ]
        self.tag_at = {at: tag for tag in tags or () for at in range(tag.start, tag.end)}
        self.capitals = {word.start for word in self.words if is_capitalised(text, word)}
        self.named: set[int] = set()  # the starts of the words that are in some reading
        self.is_shouted = text.isupper()
        self.is_cased = bool(self.capitals) and not self.is_shouted

    def index(self, at: int) -> int:
        """Of the first word that starts there or later."""
        return bisect_left(self.words, at, key=lambda word: word.start)

    def within(self, start: int, end: int) -> list[Word]:
        return self.words[self.index(start) : self.index(end)]

    def reading(self, start: int, end: int, own: list[Word], of: list["Candidate"]) -> "Reading":
        """`Five` counts in `at Five Guys`, where `the` does not in `the Beatles`."""
        content = [
            word
            for word in own
            if word.plain not in STOP_WORDS
            or (self.is_cased and word.start in self.capitals and word.plain not in ARTICLES)
        ]
        is_all_small = all(word.plain in STOP_WORDS for word in own)
        return Reading(start, end, own, own if is_all_small else content, of)

    def matches(
        self, look_up: Callable[[str], list[C]], has_prefix: Callable[[str], bool]
    ) -> Iterator[Match[C]]:
        """A run of words that is no name as it stands may be one without its particles."""
        found = list(find_matches(self.words, look_up, has_prefix))
        yield from found
        taken = {word.start for match in found for word in (match.words[0], match.words[-1])}
        for at, word in enumerate(self.words):
            if word.start in taken or word.plain[:1] < "\u0530":
                continue
            for bare in particles.without_beginning(self.text, word):
                run = [bare, *self.words[at + 1 : at + MAX_WORDS]]
                yield from find_matches(run, look_up, has_prefix, firsts=1)
            for bare in particles.without_ending(self.text, word):
                run = [*self.words[max(0, at + 1 - PARTICLE_REACH) : at], bare]
                yield from (m for m in find_matches(run, look_up, has_prefix) if m.end == bare.end)


def link_to(entity: Entity, start: int, end: int, chance: float, catalog: str) -> Mention:
    about = (entity.id, entity.title, entity.types)
    return Mention(start, end, *about, chance, tuple(entity.fields.items()), catalog)


class Candidate(NamedTuple):
    entity: Entity
    popularity: float  # under this name
    name: str
    how: str = "exact"  # or: near, or adjective


@dataclass(eq=False)
class Reading:
    start: int
    end: int
    words: list[Word]
    content: list[Word]  # the words that tell it from other names
    candidates: list[Candidate]
    is_enclosed: bool = False  # by a longer reading
    encloses: bool = False


class Finder:
    def __init__(self, catalog: Catalog, names_only: bool) -> None:
        self._catalog = catalog
        self._names_only = names_only
        self._named = lru_cache(KEYS_KEPT)(self._look_up)

    def readings(self, document: Document) -> list[Reading]:
        matches = document.matches(self._named, self._has_prefix)
        found = [reading for match in matches for reading in _spelt(document, match)]
        document.named = {word.start for reading in found for word in reading.words}
        by_words = {tuple(reading.words): reading for reading in found}
        for tag in document.tags or ():
            run = document.within(tag.start, tag.end)
            if (
                not run
                or len(run) > MAX_WORDS
                or (len(run) == 1 and run[0].plain in CALENDAR | TITLES)
            ):
                continue
            reading = by_words.setdefault(tuple(run), document.reading(tag.start, tag.end, run, []))
            known = {one.entity.id for one in reading.candidates}
            for one in self._loosely(" ".join(word.plain.casefold() for word in run), bool(known)):
                if one.entity.id not in known:
                    known.add(one.entity.id)
                    reading.candidates.append(one)
        return _nested(
            _without_parts([one for one in by_words.values() if one.candidates], document)
        )

    def _loosely(self, key: str, is_known: bool) -> Iterator[Candidate]:
        """For what a tagger has found."""
        if len(key) <= 3:
            return
        for form in homelands(key) if self._names_only else ():
            yield from (one._replace(how="adjective") for one in self._named(form)[:1])
        near = (f"the {key}", key.removeprefix("the "), f"{key}s", key.removesuffix("s"))
        for form in near if self._names_only or not is_known else ():
            yield from (one._replace(how="near") for one in self._named(form) if form != key)

    def _has_prefix(self, key: str) -> bool:
        return any(map(self._catalog.has_prefix, {key, folded(key)}))

    def _look_up(self, key: str) -> list[Candidate]:
        """An entity comes once for each of its names that has this key."""
        found = []
        for form in dict.fromkeys((key, folded(key))):
            for entity, popularity in self._catalog.candidates(form):
                if not (self._names_only and (entity.title or "").islower()):
                    own = (name for alias in entity.aliases for name in names.forms(alias))
                    found += [Candidate(entity, popularity, n) for n in own if form in keys(n)]
        return found


def _spelt(document: Document, match: Match[Candidate]) -> Iterator[Reading]:
    text, by_span = document.text, dict[tuple[int, int], dict[str, Candidate]]()
    if len(match.words) == 1 and match.words[0].plain in CALENDAR | TITLES:
        is_tagged = match.start in document.tag_at and match.words[0].plain in CALENDAR
        written = text[match.start : match.end]
        if not is_tagged and not (written.isupper() and document.is_cased):
            return
    for one in match.candidates:
        if not (span := spelling.span_as(one.name, text, match.start, match.end)):
            continue
        written = text[slice(*span)].lower() if document.is_shouted else text[slice(*span)]
        has_symbols = spelling.has_symbols(one.name, text, *span)
        # `US` and `The Who` are names only when written so.
        is_plain = not match.has_content and not has_symbols
        if is_plain and (
            match.words[-1].start not in document.capitals
            or written.rstrip(".") != one.name.rstrip(".")
        ):
            continue
        if not spelling.is_miscased(one.name, written, match.words, document.is_cased):
            own = by_span.setdefault(span, {})
            if one.entity.id not in own or one.name == written:
                own[one.entity.id] = one
    if by_span:  # `Yahoo!` and `Yahoo` are one reading
        start, end = min(start for start, _ in by_span), max(end for _, end in by_span)
        merged = {id_: one for own in by_span.values() for id_, one in own.items()}
        yield document.reading(start, end, match.words, list(merged.values()))


def _without_parts(readings: list[Reading], document: Document) -> list[Reading]:
    """`Obama` within `Barack Obama` adds nothing, and nor does `the Beatles` around `Beatles`."""
    covering: dict[tuple[int, str], Reading] = {}
    kept = []
    for reading in sorted(readings, key=lambda one: (-len(one.content), len(one.words))):
        places = [(word.start, reading.candidates[0].entity.id) for word in reading.content]
        tag = document.tag_at.get(reading.start)
        is_tagged = tag is not None and (tag.start, tag.end) == (reading.start, reading.end)
        if is_tagged or not all(place in covering for place in places):
            kept.append(reading)
            covering |= dict.fromkeys(places, reading)
    return sorted(kept, key=lambda one: one.start)


def _nested(readings: list[Reading]) -> list[Reading]:
    at: dict[Word, list[Reading]] = {}
    for reading in readings:
        for word in reading.words:
            at.setdefault(word, []).append(reading)
    for reading in readings:
        for other in at[reading.content[0]]:
            if len(other.content) > len(reading.content) and reading.content[-1] in other.words:
                reading.is_enclosed = other.encloses = True
    return readings
