"""Tells whether an entity is what its name is famous for, or only a lesser namesake of that.

A user's table may have Mexico, a town in the Philippines, and not the country. So `famous.tsv`
lists the names of countries, states, large cities and people, and an entity's description is
compared with where the famous one lies. `models/linker/fame.py` writes that file.
"""

import re
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from seqserve.catalog.coarse_types import HEAD_WORDS, PERSON, PLACE
from seqserve.catalog.words import fold_letters, spaced_key

FAMOUS_NAMES_FILE = Path(__file__).with_name("famous.tsv")

# The results of `standing`, in rising order.
NAMESAKE = -1
UNKNOWN = 0
FAMOUS = 1

_REGION_KINDS = ("country", "state")
_PLACE_WORDS = {*HEAD_WORDS[PLACE], "capital", "nation", "republic", "territory"}
_COUNTRY_WORDS = {"country", "nation", "republic", "sovereign", "kingdom"}
_MAX_PLACE_NAME_WORDS = 4
_YEAR = re.compile(r"\b\d{3,4}\b")


class FamousEntity(NamedTuple):
    """A line of `famous.tsv`, less its names. It says only what kind of thing it is, and where."""

    kind: str  # country, state, city or person
    country: str = ""  # an ISO 3166 code
    state: str = ""  # a code within that country


def famous_key(name: str) -> str:
    """Return the form in which `famous.tsv` has a name."""
    return fold_letters(spaced_key(name)).removeprefix("the ")


def is_famous_place(name: str) -> bool:
    """Return whether this is the name of a country, a state or a large city."""
    return any(famous.kind != "person" for famous in _famous_entities(name))


def is_other_than_country(name: str, description: str) -> bool:
    """Return whether the name is only a country's, and the description is not that of one."""
    kinds = {famous.kind for famous in _famous_entities(name)}
    return kinds == {"country"} and _COUNTRY_WORDS.isdisjoint(famous_key(description).split())


def is_region(name: str) -> bool:
    """Return whether this is the name of a country or a state."""
    return any(famous.kind in _REGION_KINDS for famous in _famous_entities(name))


def is_former_country(name: str, title: str, description: str) -> bool:
    """Return whether an entity only borrows a country's name, as the Kingdom of France does.

    Such an entity has a year in its description, and a title that is not the country's.
    """
    countries = {famous for famous in _famous_entities(name) if famous.kind == "country"}
    if not countries or not _YEAR.search(description):
        return False
    return countries.isdisjoint(_famous_entities(title or name))


def lies_elsewhere(region_name: str, description: str) -> bool:
    """Return whether a description puts its entity in another state or country than this one."""
    regions = [famous for famous in _famous_entities(region_name) if famous.kind in _REGION_KINDS]
    described = [place for place in _places_in(description) if place.kind in _REGION_KINDS]
    described_states = {place for place in described if place.state}

    def agrees(region: FamousEntity) -> bool:
        if region.state and any(state.country == region.country for state in described_states):
            return region in described_states
        return any(place.country == region.country for place in described)

    return bool(regions and described) and not any(map(agrees, regions))


@lru_cache(10_000)
def standing(
    name: str, description: str, coarse_types: frozenset[str], has_types: bool, is_likely_town: bool
) -> int:
    """Return FAMOUS if an entity is what its name is famous for, NAMESAKE if not, or UNKNOWN.

    The `description` includes the entity's types. `is_likely_town` says that it has none, and that
    few of its table's entities are countries or states.
    """
    famous_entities = _famous_entities(name)
    if not famous_entities:
        return UNKNOWN
    words = famous_key(description).split()
    is_typed = has_types or bool(coarse_types)
    is_place = PLACE in coarse_types if coarse_types else not _PLACE_WORDS.isdisjoint(words)
    places = _places_in(description)
    countries = {place.country for place in places if place.kind == "country"}
    states = {place for place in places if place.kind == "state"}

    def compare_with(famous: FamousEntity) -> int:
        if famous.kind == "person":
            return NAMESAKE if is_typed and PERSON not in coarse_types else UNKNOWN
        if is_typed and not is_place:
            return NAMESAKE
        if famous.kind == "country" and not _COUNTRY_WORDS.isdisjoint(words):
            return FAMOUS
        if (
            countries
            and famous.country not in countries
            and not _is_also_a_state(countries, states)
        ):
            return NAMESAKE  # even if it lies in a province of that name, as Florida, Uruguay does
        states_in_country = {state.state for state in states if state.country == famous.country}
        if famous.state and states_in_country:
            return FAMOUS if famous.state in states_in_country else NAMESAKE
        if countries or states:
            return FAMOUS if famous.country in countries or states_in_country else NAMESAKE
        return NAMESAKE if is_likely_town and famous.kind != "city" else UNKNOWN

    return max(map(compare_with, famous_entities))


def _is_also_a_state(countries: set[str], states: set[FamousEntity]) -> bool:
    """Georgia is both, so a description that has it may name no country at all."""
    return countries == {"GE"} and any(state.state == "GA" for state in states)


def _famous_entities(name: str) -> list[FamousEntity]:
    return _read_famous_names().get(famous_key(name), [])


@lru_cache(10_000)
def _places_in(text: str) -> list[FamousEntity]:
    """Return the famous places that a text names. One may come several times."""
    famous_by_key = _read_famous_names()
    words = famous_key(text).split()
    named: list[FamousEntity] = []
    for start in range(len(words)):
        for end in range(start + 1, start + 1 + _MAX_PLACE_NAME_WORDS):
            named += famous_by_key.get(" ".join(words[start:end]), ())
    return [famous for famous in named if famous.kind != "person"]


@cache
def _read_famous_names() -> dict[str, list[FamousEntity]]:
    famous_by_key: dict[str, list[FamousEntity]] = {}
    for line in FAMOUS_NAMES_FILE.read_text().splitlines():
        kind, country, state, keys = line.split("\t")
        for key in keys.split("|"):
            famous_by_key.setdefault(key, []).append(FamousEntity(kind, country, state))
    return famous_by_key
