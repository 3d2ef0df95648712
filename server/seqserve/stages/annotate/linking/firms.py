"""Finds a firm by the part of its name that people say, as `Disney` for Walt Disney Company.

A table of firms seldom lists such aliases. A part counts only if one firm in the table has it, and
it has a word that is neither an ordinary word nor a famous place.
"""

import re

from seqserve.catalog.coarse_types import GROUP
from seqserve.catalog.entity import Catalog, CatalogEntity
from seqserve.catalog.names import name_variants
from seqserve.catalog.words import split_words
from seqserve.stages.annotate.linking.fame import is_famous_place
from seqserve.stages.annotate.linking.lexicon import commonness
from seqserve.stages.annotate.linking.profile import CatalogProfile

MAX_TABLE_SIZE = 20_000  # A larger table has too many namesakes, and is too slow to read through.
_MAX_PART_WORDS = 2
_MIN_PART_CHARS = 4
_FIRM_TYPE = re.compile(r"\b(?:company|business|enterprise|corporation|firm)$", re.IGNORECASE)
_NO_FIRM = re.compile(r"\b(?:University|College|School|Institute|Party|Club|League|F\.?C)\b")


def is_firm(entity: CatalogEntity, profile: CatalogProfile) -> bool:
    """Return whether its types say that it is a firm, or it is in a table of groups without any."""
    if _NO_FIRM.search(entity.title or ""):
        return False
    if any(map(_FIRM_TYPE.search, entity.types)):
        return True
    return profile.default_types == {GROUP} and profile.coarse_types_of(entity) == {GROUP}


def firms_by_part(
    catalog: Catalog, profile: CatalogProfile
) -> dict[str, list[tuple[CatalogEntity, str]]]:
    """Return the rows of the firm that each key is a part of, with the part as its title has it."""
    if profile.is_encyclopedia or len(catalog) > MAX_TABLE_SIZE:
        return {}
    rows_by_key: dict[str, list[tuple[CatalogEntity, str]]] = {}
    names_by_key: dict[str, set[str]] = {}  # Two classes of shares are two rows with one name.
    for entity in catalog:
        name = min(name_variants(entity.title or ""), key=len)
        words = split_words(name)
        for first in range(min(len(words), _MAX_PART_WORDS)):
            for last in range(first, min(len(words), first + _MAX_PART_WORDS)):
                plain = [word.plain for word in words[first : last + 1]]
                key = " ".join(plain)
                names_by_key.setdefault(key, set()).add(name)
                is_distinct = len(key) >= _MIN_PART_CHARS and not all(map(commonness, plain))
                if is_distinct and not is_famous_place(key) and is_firm(entity, profile):
                    part = name[words[first].start : words[last].end]
                    rows_by_key.setdefault(key, []).append((entity, part))
    return {key: rows for key, rows in rows_by_key.items() if len(names_by_key[key]) == 1}
