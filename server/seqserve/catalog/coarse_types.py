"""Maps a tagger's labels and a catalog's types to three coarse types: person, place and group."""

import re
from functools import lru_cache

from seqserve.contract.mention import Mention

PERSON = "PER"
PLACE = "LOC"
GROUP = "ORG"

# For each coarse type, the head words of the catalog types that belong to it.
HEAD_WORDS = {
    PERSON: "human person people character actor singer author artist".split(),
    PLACE: """city town village municipality settlement county district province country state
    region river lake sea island mountain place location continent airport""".split(),
    GROUP: """company business enterprise organization organisation team club band university
    college league school party agency label network newspaper""".split(),
}
_TYPE_BY_HEAD_WORD = {word: coarse for coarse, words in HEAD_WORDS.items() for word in words}
_TYPE_BY_LABEL = {"PERSON": PERSON, "GPE": PLACE, "LOCATION": PLACE, "ORGANIZATION": GROUP}
_PREPOSITION = re.compile(r" (?:of|in|with) ")


def tag_type(tag: Mention) -> str:
    """Return the coarse type of a tagger's mention, or else its label in capitals, such as MISC."""
    return label_type(tag.types[0])


def label_type(label: str) -> str:
    """Return the coarse type that a tagger's label stands for, or else the label in capitals."""
    return _TYPE_BY_LABEL.get(label.upper(), label.upper())


@lru_cache(10_000)
def coarse_types(catalog_types: tuple[str, ...]) -> frozenset[str]:
    """Return the coarse types of an entity that has these types in its catalog. It may be none."""
    heads = map(_head_word, catalog_types)
    return frozenset(_TYPE_BY_HEAD_WORD[head] for head in heads if head in _TYPE_BY_HEAD_WORD)


def _head_word(catalog_type: str) -> str:
    """Return `settlement` for `human settlement`, and `city` for `city of Japan`."""
    before_preposition = _PREPOSITION.split(catalog_type.lower())[0]
    return before_preposition.rpartition(" ")[2]
