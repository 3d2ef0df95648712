"""What speaks for and against each candidate of a reading. `weights.json` says how much."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Callable
from functools import lru_cache

from seqserve.catalog import names
from seqserve.catalog.entity import Catalog, Entity
from seqserve.catalog.words import STOP_WORDS, Word, words
from seqserve.contract.mention import Mention
from seqserve.stages.annotate.linking.lexicon import CALENDAR, SYNONYMS, TITLES, commonness
from seqserve.stages.annotate.linking.readings import Candidate, Document, Reading

Evidence = dict[str, float]

ENCYCLOPEDIA_SIZE = 10_000
NEAR_WORDS, FAR_WORDS, BESIDE_WORDS = 20, 100, 3  # on each side
STEM_CHARS = 5

PERSON, PLACE, GROUP = "PER", "LOC", "ORG"
_LABELS = {"PERSON": PERSON, "GPE": PLACE, "LOCATION": PLACE, "ORGANIZATION": GROUP}
# What the usual taggers' labels look like among a catalog's types.
_TYPE_WORDS = {
    PERSON: "human person people character actor singer author artist",
    PLACE: """city town village municipality settlement county district province country state
    region river lake sea island mountain place location continent airport""",
    GROUP: """company business enterprise organization organisation team club band university
    college league school party agency label network newspaper""",
}
_KINDS = {word: kind for kind, listed in _TYPE_WORDS.items() for word in listed.split()}


class Profile:
    """What a sample says of a whole catalog."""

    def __init__(
        self, catalog: Catalog, tag: Callable[[list[str]], list[list[Mention]]] | None
    ) -> None:
        sample = catalog.sample(200)
        named = sum(
            bool(re.fullmatch(r"Q\d+", e.id)) and not (e.title or "").islower() for e in sample
        )
        # Wikidata has an entry for most common nouns, and tells them from names by lower case.
        self.is_encyclopedia = len(catalog) >= ENCYCLOPEDIA_SIZE and named > len(sample) / 2
        scores = [max(entity.aliases.values(), default=0) for entity in sample]
        self.usual_popularity = statistics.median(scores or [0])
        self.kind: str | None = None  # of a table of one kind of thing, whose types do not say so
        untyped = [e.title or "" for e in sample if not _kinds(e.types)][::4]
        if tag and not self.is_encyclopedia and len(untyped) >= 10:
            labels = Counter(
                label(own[0]) for own in tag([f"I know {t} well." for t in untyped]) if own
            )
            for kind, count in labels.most_common(1):
                self.kind = kind if 2 * count >= labels.total() and kind in _TYPE_WORDS else None


def label(tag: Mention) -> str:
    return _LABELS.get(name := tag.types[0].upper(), name)


def is_person(entity: Entity) -> bool:
    return PERSON in _kinds(entity.types)


def weigh(document: Document, reading: Reading, profile: Profile) -> list[Evidence]:
    first, end = document.index(reading.start), document.index(reading.end)

    def around(count: int) -> list[Word]:
        return document.words[max(0, first - count) : first] + document.words[end : end + count]

    own = _stems(reading.words)
    near, beside = (
        _stems(around(NEAR_WORDS)) - own,
        _stems(document.words[end : end + BESIDE_WORDS]) - own,
    )
    far = _stems([word for word in around(FAR_WORDS) if word.start in document.capitals]) - own
    if not re.match(r",|\s\(|\sin\s", document.text[reading.end : reading.end + 4]):
        beside = set()
    tag = document.tag_at.get(reading.content[-1].start)
    shared = _of_span(document, reading, first, end)
    next_words = _stems(around(1)) - own
    top = max(candidate.popularity for candidate in reading.candidates)
    found = []
    for candidate in reading.candidates:
        about, popularity = (
            _about(candidate.entity.title, candidate.entity.description, candidate.entity.types),
            math.log1p(candidate.popularity),
        )
        fame = popularity - math.log1p(profile.usual_popularity) if profile.is_encyclopedia else 0
        evidence = {
            "fame": min(fame, 4),
            "one_word_fame": min(fame, 4) * (len(reading.content) == 1),
            "popularity": popularity - math.log1p(top),
            "near_words": math.sqrt(len(near & about)),
            "far_names": math.sqrt(len(far & about)),
            "beside": bool(beside & about),
            "next_word": bool(next_words & about),
            "outranked": candidate.how != "exact" and reading.candidates[0].how == "exact",
        }
        found.append(
            shared
            | evidence
            | _of_name(document, reading, candidate)
            | _of_type(candidate.entity, tag, profile)
        )
    return found


def _of_span(document: Document, reading: Reading, first: int, end: int) -> Evidence:
    content, text = reading.content, document.text
    is_capitalised = content[-1].start in document.capitals and document.is_cased
    ordinary = min(commonness(word.plain) for word in content)
    edges = (reading.words[0], reading.words[-1])
    found: Evidence = {
        "bias": 1,
        "words": math.log(len(content)),
        "short": reading.end - reading.start < 3,
        "enclosed": reading.is_enclosed,
        "encloses": reading.encloses,
        "capitalised": is_capitalised,
        "lower_case": document.is_cased and text[content[-1].start].islower(),
        "ordinary": ordinary * is_capitalised,
        "ordinary_uncapitalised": ordinary * (not is_capitalised),
        "loose_edge": any(w.plain in STOP_WORDS and text[w.start].islower() for w in edges),
        "fragment": _has_more(document, first - 1, first) or _has_more(document, end, end),
        "hyphenated": "-"
        in (text[reading.start - 1 : reading.start], text[reading.end : reading.end + 1]),
    }
    if document.tags is None:
        return found
    tags = {tag for word in content if (tag := document.tag_at.get(word.start))}
    outside = (w for tag in tags for w in document.within(tag.start, min(tag.end, tag.start + 300)))
    if is_capitalised:  # a tagger that ignores case can run on, as in `Apple rose`
        outside = (w for w in outside if not (text[w.start].islower() and commonness(w.plain)))
    is_inside = any(w not in reading.words and w.plain not in _NO_PART for w in outside)
    tagged = sum(word.start in document.tag_at for word in content) / len(content)
    return found | {
        "tagged": tagged * (not is_inside),
        "inside_tag": is_inside,
        "several_tags": len(tags) > 1,
    }


_NO_PART = STOP_WORDS | TITLES | {"inc", "corp", "ltd", "plc", "co"}


def _has_more(document: Document, neighbour: int, later: int) -> bool:
    """Whether the capitals go on past one of its ends. The gap is before the `later` word."""
    if not document.is_cased or not 0 < later < len(document.words):
        return False
    word, gap = (
        document.words[neighbour],
        slice(document.words[later - 1].end, document.words[later].start),
    )
    is_name = word.start in document.capitals or (
        document.text[word.start].isupper() and not commonness(word.plain)
    )
    return (
        is_name
        and len(word.plain) > 2
        and (document.tags is not None or word.start not in document.named)
        and document.text[gap] == " "
        and word.plain not in _NO_PART
        and word.plain not in CALENDAR
    )


def _of_name(document: Document, reading: Reading, candidate: Candidate) -> Evidence:
    written, name = document.text[reading.start : reading.end], candidate.name
    is_title = name.lower() in map(str.lower, names.forms(candidate.entity.title or ""))
    return {
        "near": candidate.how == "near",
        "adjective": candidate.how == "adjective",
        "title": is_title,
        "as_written": written == name and not written.islower(),
        "accents": written.lower() == name.lower() if not (written + name).isascii() else 1,
        "acronym": name.isupper() and not is_title,
        "initials": name.isupper() and _are_initials(name, candidate.entity.title or ""),
        "part_of_a_person": len(reading.content) == 1
        and not is_title
        and is_person(candidate.entity),
        "shortened": name not in candidate.entity.aliases,
    }


def _are_initials(name: str, title: str) -> bool:
    initials = "".join(word.plain[:1] for word in words(title) if word.plain not in STOP_WORDS)
    return len(name) > 1 and initials.startswith(name.replace(".", "").lower())


def _of_type(entity: Entity, tag: Mention | None, profile: Profile) -> Evidence:
    kinds = _kinds(entity.types) or frozenset(filter(None, [profile.kind]))
    found: Evidence = {
        "person": PERSON in kinds,
        "place": PLACE in kinds,
        "untyped": not kinds and not entity.types,
    }
    found["language"] = any(one.endswith("language") for one in entity.types)
    if tag is None:
        return found
    own = label(tag)
    agrees = own in kinds or own.lower() in map(str.lower, entity.types)
    differs = not agrees and own in _TYPE_WORDS and bool(kinds)
    return found | {
        "type_agrees": agrees * tag.probability,
        "type_differs": differs * tag.probability,
        "person_differs": (not agrees and PERSON in {own, *kinds}) * tag.probability,
    }


@lru_cache(10_000)
def _kinds(types: tuple[str, ...]) -> frozenset[str]:
    # `human settlement` is a settlement, and `city of Japan` a city.
    heads = (re.split(r" (?:of|in|with) ", one.lower())[0].rpartition(" ")[2] for one in types)
    return frozenset(_KINDS[head] for head in heads if head in _KINDS)


@lru_cache(10_000)
def _about(title: str | None, description: str, types: tuple[str, ...]) -> set[str]:
    return _stems(words(" ".join([title or "", description, *types])))


def _stems(some: list[Word]) -> set[str]:
    singular = (word.plain.removesuffix("s") for word in some if word.plain not in STOP_WORDS)
    return {SYNONYMS.get(word, word)[:STEM_CHARS] for word in singular}
