"""What speaks for and against each candidate of a reading. `weights.json` says how much."""

import math
import re
from functools import lru_cache

from seqserve.catalog import names
from seqserve.catalog.entity import Entity
from seqserve.catalog.words import STOP_WORDS, Word, words
from seqserve.contract.mention import Mention
from seqserve.stages.annotate.linking.kinds import (
    PERSON,
    PLACE,
    TYPE_WORDS,
    is_person,
    kinds_of,
    label,
)
from seqserve.stages.annotate.linking.lexicon import CALENDAR, SYNONYMS, TITLES, commonness
from seqserve.stages.annotate.linking.profile import WIKIDATA_ID, Profile
from seqserve.stages.annotate.linking.readings import Candidate, Document, Reading

Evidence = dict[str, float]

NEAR_WORDS, FAR_WORDS, BESIDE_WORDS = 20, 100, 3  # on each side
STEM_CHARS = 5
USUAL_ITEM = 100_000  # of those that texts name
# All of a team's own table is meant: an alias is as good as a title, and no kind is likelier.
_IN_OWN_TABLE: Evidence = {"title": 1} | dict.fromkeys(
    ("part_of_a_person", "person", "place", "fame", "one_word_fame", "seniority"), 0
)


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
        fame = popularity - math.log1p(profile.usual_popularity)
        evidence = {
            "fame": min(fame, 4),
            "one_word_fame": min(fame, 4) * (len(reading.content) == 1),
            "seniority": _seniority(candidate.entity.id),
            "popularity": popularity - math.log1p(top),
            "near_words": math.sqrt(len(near & about)),
            "far_names": math.sqrt(len(far & about)),
            "beside": bool(beside & about),
            "next_word": bool(next_words & about),
            "outranked": candidate.how != "exact" and reading.candidates[0].how == "exact",
        }
        evidence |= shared | _of_name(document, reading, candidate)
        evidence |= _of_type(candidate.entity, tag, profile)
        if not profile.is_encyclopedia:
            evidence |= _IN_OWN_TABLE
        found.append(evidence)
    return found


def _seniority(id_: str) -> float:
    """Wikidata numbers its items as they come, and what most people write about came first."""
    number = WIKIDATA_ID.fullmatch(id_)
    return math.log10(USUAL_ITEM / int(number[1])) if number else 0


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
    kinds = kinds_of(entity.types) or frozenset(filter(None, [profile.kind]))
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
    differs = not agrees and own in TYPE_WORDS and bool(kinds)
    return found | {
        "type_agrees": agrees * tag.probability,
        "type_differs": differs * tag.probability,
        "person_differs": (not agrees and PERSON in {own, *kinds}) * tag.probability,
    }


@lru_cache(10_000)
def _about(title: str | None, description: str, types: tuple[str, ...]) -> set[str]:
    return _stems(words(" ".join([title or "", description, *types])))


def _stems(some: list[Word]) -> set[str]:
    singular = (word.plain.removesuffix("s") for word in some if word.plain not in STOP_WORDS)
    return {SYNONYMS.get(word, word)[:STEM_CHARS] for word in singular}
