"""What speaks for and against each candidate of a reading. `weights.json` says how much."""

import math
import re
from functools import lru_cache

from seqserve.catalog.entity import Entity
from seqserve.catalog.words import STOP_WORDS, Word, words
from seqserve.contract.mention import Mention
from seqserve.stages.annotate.linking import fame
from seqserve.stages.annotate.linking.kinds import (
    PERSON,
    PLACE,
    TYPE_WORDS,
    kinds_of,
    label,
)
from seqserve.stages.annotate.linking.lexicon import MEDIA, SYNONYMS, TITLES
from seqserve.stages.annotate.linking.profile import WIKIDATA_ID, Profile
from seqserve.stages.annotate.linking.readings import Candidate, Document, Reading
from seqserve.stages.annotate.linking.surface import NO_PART, Evidence, of_name, of_span

Weighed = tuple[Reading, list[Evidence]]  # for each of its candidates

NEAR_WORDS, FAR_WORDS, BESIDE_WORDS = 20, 100, 3  # on each side
STEM_CHARS = 5
MAX_LONGER_NAMES = 20
_AFTER_CYRILLIC = "\u0530"
USUAL_ITEM = 100_000  # of those that texts name
# In a team's own table no kind is likelier than another, and popularity has no known scale.
_NOT_IN_OWN_TABLE = ("person", "place", "fame", "one_word_fame", "seniority", "untyped")
# An encyclopedia has a name's other bearers, so these only count its popularity and context twice.
_NOT_IN_ENCYCLOPEDIA = ("famous_itself", "famous_elsewhere", "other_medium", "alone_in_context")
_OF_THE_CONTEXT = ("near_words", "far_names", "beside", "next_word", "type_agrees")
_REGION_AFTER = re.compile(r", ((?:[A-Z]\w+ ?){1,3})(?![\w ]|, [A-Z].{0,40} (?:and|or) )")


def weigh(document: Document, readings: list[Reading], profile: Profile) -> list[Weighed]:
    weighed = [(one, _weigh(document, one, profile)) for one in readings]
    longer = _longer_names(document, readings)
    for reading, evidence in weighed:
        if evidence[0]["has_model"]:
            longer.pop(reading.content[-1].plain, None)
    for group in _namesakes(document, weighed):
        _share_context(group)
    for reading, evidence in weighed:
        in_context = sum(bool(own["near_words"]) for own in evidence)
        for candidate, own in zip(reading.candidates, evidence, strict=True):
            own |= _of_longer_names(reading, candidate, longer)
            own["alone_in_context"] = bool(own["near_words"]) and in_context == 1 < len(evidence)
            del own["has_model"]
            for name in ("famous_elsewhere", "lesser_than_region", "other_region"):
                own[name] *= not own["beside"]
            if profile.is_encyclopedia:
                own |= dict.fromkeys(_NOT_IN_ENCYCLOPEDIA, 0)
            else:
                own |= dict.fromkeys(_NOT_IN_OWN_TABLE, 0)
                own["small_table"] = profile.smallness * (1 - _doubt(document, reading, own))
    return weighed


def _doubt(document: Document, reading: Reading, own: Evidence) -> float:
    """That these words are the row's name at all, however much the table is about the text."""
    if reading.words[0].plain[:1] >= _AFTER_CYRILLIC:  # most taggers only guess at these scripts
        return 0
    doubt = max(own.get("type_differs", 0), own["lower_case"] * own["ordinary_uncapitalised"])
    if own.get("inside_tag") or own["fragment"]:
        return 1
    if not own["words"] and document.tags is not None and not own["tagged"]:  # passed over
        doubt = max(doubt, own["ordinary_uncapitalised"] > 0, own["short"] * own["ordinary"])
    if not own["words"] and not own["acronym"]:
        # A capital makes a name of any word but a very common one.
        doubt = max(doubt, own["ordinary"] ** 2 * own["as_written"])
    return doubt


def _namesakes(document: Document, weighed: list[Weighed]) -> list[list[Weighed]]:
    """The readings of one name. A person and a place may share theirs."""
    groups: dict[object, list[Weighed]] = {}
    for reading, evidence in weighed:
        tag = document.tag_at.get(reading.content[-1].start)
        ids = tuple(candidate.entity.id for candidate in reading.candidates)
        name = tuple(word.plain for word in reading.words)
        if not evidence[0].get("inside_tag") and not reading.is_enclosed:
            key = name, ids, tag is not None and label(tag) == PERSON
            groups.setdefault(key, []).append((reading, evidence))
    return [group for group in groups.values() if len(group) > 1]


def _share_context(group: list[Weighed]) -> None:
    """One name is one entity throughout a text, but for one that has its own `, Texas`."""
    every = [evidence for _, evidence in group]
    shared = [
        {name: max(one.get(name, 0) for one in own) for name in _OF_THE_CONTEXT}
        | {
            name: min(one.get(name, 0) for one in own)
            for name in ("type_differs", "person_differs")
        }
        for own in zip(*every, strict=True)
    ]
    for evidence in every:
        if not any(own["beside"] for own in evidence):
            for own, common in zip(evidence, shared, strict=True):
                own |= {name: value for name, value in common.items() if name in own}


def _longer_names(document: Document, readings: list[Reading]) -> dict[str, set[frozenset[str]]]:
    """For a word, the words of each name in the text that has it and others."""
    spans = [(tag.start, tag.end) for tag in document.tags or () if tag.end - tag.start < 100]
    found: dict[str, set[frozenset[str]]] = {}
    for span in spans if document.tags is not None else ((r.start, r.end) for r in readings):
        name = frozenset(word.plain for word in document.within(*span)) - NO_PART
        for word in name if len(name) > 1 else ():
            if len(own := found.setdefault(word, set())) < MAX_LONGER_NAMES:
                own.add(name)
    return found


def _of_longer_names(
    reading: Reading, candidate: Candidate, longer: dict[str, set[frozenset[str]]]
) -> Evidence:
    own = {word.plain for word in reading.content}
    others = [name for name in longer.get(reading.content[-1].plain, ()) if name > own]
    title = {word.plain for word in words(candidate.entity.title or "")} if others else set()
    is_its_own = any(name <= title for name in others)
    return {"own_longer_name": is_its_own, "other_longer_name": bool(others) and not is_its_own}


def _weigh(document: Document, reading: Reading, profile: Profile) -> list[Evidence]:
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
    kinds = [kinds_of(one.entity.types) or {profile.kind} for one in reading.candidates]
    has_models = not profile.is_encyclopedia and not any({PERSON, PLACE} & own for own in kinds)
    shared = of_span(document, reading, first, end, has_models)
    next_words = _stems(around(1)) - own
    media = {MEDIA[word.plain] for word in around(NEAR_WORDS // 2) if word.plain in MEDIA}
    region = _REGION_AFTER.match(document.text, reading.end, reading.end + 100)
    top = max(candidate.popularity for candidate in reading.candidates)
    is_titled = tag is not None and label(tag) == PERSON and first > 0
    is_titled = is_titled and document.words[first - 1].plain in TITLES
    found = list[Evidence]()
    for candidate in reading.candidates:
        about, popularity = (
            _about(candidate.entity.title, candidate.entity.description, candidate.entity.types),
            math.log1p(candidate.popularity),
        )
        renown = min(4, popularity - math.log1p(profile.usual_popularity))
        evidence = {
            "fame": renown,
            "one_word_fame": renown * (len(reading.content) == 1),
            "seniority": _seniority(candidate.entity.id),
            "popularity": popularity - math.log1p(top),
            "near_words": math.sqrt(len(near & about)),
            "far_names": math.sqrt(len(far & about)),
            "beside": bool(beside & about),
            "next_word": bool(next_words & about),
            "outranked": candidate.how != "exact" and reading.candidates[0].how == "exact",
        }
        own_media = {MEDIA[word] for word in _about_words(candidate.entity) if word in MEDIA}
        evidence["other_medium"] = bool(media and own_media) and not media & own_media
        evidence["other_region"] = region is not None and fame.lies_elsewhere(
            region[1], candidate.entity.description
        )
        evidence |= shared | of_name(document, reading, candidate)
        evidence |= _of_type(candidate.entity, tag, profile)
        evidence["titled_but_no_person"] = is_titled and PERSON not in kinds[len(found)]
        found.append(evidence | _of_fame(candidate, profile))
    # With the famous bearer among them, the table's own popularity says who is likelier.
    is_ranked = any(own["popularity"] for own in found)
    if is_ranked and any(own["famous_itself"] for own in found) and not profile.is_encyclopedia:
        for one in found:
            one |= {"famous_itself": not one["lesser_than_region"], "famous_elsewhere": 0}
    return found


def _of_fame(candidate: Candidate, profile: Profile) -> Evidence:
    entity = candidate.entity
    kinds = kinds_of(entity.types) or frozenset(filter(None, [profile.kind]))
    about = " ; ".join([entity.description, *entity.types])
    of_towns = profile.has_few_regions and not entity.types
    standing = fame.standing(candidate.name, about, kinds, bool(entity.types), of_towns)
    is_bygone = fame.is_bygone(candidate.name, entity.title or "", entity.description)
    is_lesser = is_bygone or (standing < 0 and fame.is_region(candidate.name))
    return {
        "famous_itself": standing > 0 and not is_lesser,
        "famous_elsewhere": standing < 0 and not is_lesser,
        "lesser_than_region": is_lesser,
    }


def _about_words(entity: Entity) -> list[str]:
    return " ".join([entity.description, *entity.types]).lower().split()


def _seniority(id_: str) -> float:
    """Wikidata numbers its items as they come, and what most people write about came first."""
    number = WIKIDATA_ID.fullmatch(id_)
    return math.log10(USUAL_ITEM / int(number[1])) if number else 0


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
