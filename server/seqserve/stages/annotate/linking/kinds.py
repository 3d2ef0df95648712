"""Person, place or group: what a tagger's labels and a catalog's types have in common."""

import re
from functools import lru_cache

from seqserve.catalog.entity import Entity
from seqserve.contract.mention import Mention

PERSON, PLACE, GROUP = "PER", "LOC", "ORG"
_LABELS = {"PERSON": PERSON, "GPE": PLACE, "LOCATION": PLACE, "ORGANIZATION": GROUP}
# What the usual taggers' labels look like among a catalog's types.
TYPE_WORDS = {
    PERSON: "human person people character actor singer author artist",
    PLACE: """city town village municipality settlement county district province country state
    region river lake sea island mountain place location continent airport""",
    GROUP: """company business enterprise organization organisation team club band university
    college league school party agency label network newspaper""",
}
_KINDS = {word: kind for kind, listed in TYPE_WORDS.items() for word in listed.split()}


def label(tag: Mention) -> str:
    return _LABELS.get(name := tag.types[0].upper(), name)


def is_person(entity: Entity) -> bool:
    return PERSON in kinds_of(entity.types)


@lru_cache(10_000)
def kinds_of(types: tuple[str, ...]) -> frozenset[str]:
    # `human settlement` is a settlement, and `city of Japan` a city.
    heads = (re.split(r" (?:of|in|with) ", one.lower())[0].rpartition(" ")[2] for one in types)
    return frozenset(_KINDS[head] for head in heads if head in _KINDS)
