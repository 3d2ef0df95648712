"""Whether a row is what its name is known for, or a lesser namesake of that."""

import re
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from seqserve.catalog.words import folded, whole_keys
from seqserve.stages.annotate.linking.kinds import PERSON, PLACE, TYPE_WORDS

FAMOUS = Path(__file__).with_name("famous.tsv")
_PLACE_WORDS = {*TYPE_WORDS[PLACE].split(), "capital", "nation", "republic", "territory"}
_COUNTRY_WORDS = {"country", "nation", "republic", "sovereign", "kingdom"}
_REGIONS = ("country", "state")
_YEAR = re.compile(r"\b\d{3,4}\b")


class Bearer(NamedTuple):
    kind: str  # country, state, city or person
    country: str = ""
    state: str = ""


def key_of(name: str) -> str:
    return folded(whole_keys(name)[0]).removeprefix("the ")


@cache
def _bearers() -> dict[str, list[Bearer]]:
    found: dict[str, list[Bearer]] = {}
    for line in FAMOUS.read_text().splitlines():
        kind, country, state, names = line.split("\t")
        for name in names.split("|"):
            found.setdefault(name, []).append(Bearer(kind, country, state))
    return found


def is_region(name: str) -> bool:
    return any(one.kind in _REGIONS for one in _bearers().get(key_of(name), ()))


@lru_cache(10_000)
def _places_in(text: str) -> list[Bearer]:
    words = key_of(text).split()
    runs = (" ".join(words[at : at + n]) for at in range(len(words)) for n in (1, 2, 3, 4))
    return [one for run in runs for one in _bearers().get(run, ()) if one.kind != "person"]


def is_bygone(name: str, title: str, about: str) -> bool:
    """Whether a country's name is only borrowed by the row, as by `Kingdom of France`."""
    own = {one for one in _bearers().get(key_of(name), ()) if one.kind == "country"}
    is_titled_so = not own.isdisjoint(_bearers().get(key_of(title or name), ()))
    return bool(own) and bool(_YEAR.search(about)) and not is_titled_so


def lies_elsewhere(region: str, about: str) -> bool:
    """Whether the row says that it is in another state or country than that."""
    wanted = [one for one in _bearers().get(key_of(region), ()) if one.kind in _REGIONS]
    named = [one for one in _places_in(about) if one.kind in _REGIONS]
    states = {one for one in named if one.state}

    def agrees(one: Bearer) -> bool:
        if one.state and any(state.country == one.country for state in states):
            return one in states
        return any(own.country == one.country for own in named)

    return bool(wanted and named) and not any(map(agrees, wanted))


@lru_cache(10_000)
def standing(name: str, about: str, kinds: frozenset[str], is_typed: bool, of_towns: bool) -> int:
    """1 if the row is a famous bearer of the name, -1 if it is another, and 0 if nothing tells.

    `about` has the row's types and description. `of_towns`: so is most of its table.
    """
    if not (bearers := _bearers().get(key_of(name))):
        return 0
    words, named = key_of(about).split(), _places_in(about)
    is_place = PLACE in kinds or (not kinds and not _PLACE_WORDS.isdisjoint(words))
    countries = {one.country for one in named if one.kind == "country"}
    states = {one for one in named if one.kind == "state"}

    def verdict(bearer: Bearer) -> int:
        if bearer.kind == "person":
            return 0 if PERSON in kinds or not (kinds or is_typed) else -1
        if not is_place and (kinds or is_typed):
            return -1
        if bearer.kind == "country" and not _COUNTRY_WORDS.isdisjoint(words):
            return 1
        own = {one.state for one in states if one.country == bearer.country}
        if bearer.state and own:
            return 1 if bearer.state in own else -1
        if countries or states:
            return 1 if bearer.country in countries or own else -1
        return -(of_towns and bearer.kind != "city")

    return max(map(verdict, bearers))
