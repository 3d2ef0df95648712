"""Whether a row is what its name is known for, or a lesser namesake of that."""

from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from seqserve.catalog.words import folded, whole_keys
from seqserve.stages.annotate.linking.kinds import PERSON, PLACE, TYPE_WORDS

FAMOUS = Path(__file__).with_name("famous.tsv")
_PLACE_WORDS = {*TYPE_WORDS[PLACE].split(), "capital", "nation", "republic", "territory"}
_COUNTRY_WORDS = {"country", "nation", "republic", "sovereign", "kingdom"}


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
    return any(one.kind in ("country", "state") for one in _bearers().get(key_of(name), ()))


@lru_cache(10_000)
def standing(name: str, about: str, kinds: frozenset[str], is_typed: bool, of_towns: bool) -> int:
    """1 if the row is a famous bearer of the name, -1 if it is another, and 0 if nothing tells.

    `about` has the row's types and description. `of_towns`: so is most of its table.
    """
    if not (bearers := _bearers().get(key_of(name))):
        return 0
    words = key_of(about).split()
    is_place = PLACE in kinds or (not kinds and not _PLACE_WORDS.isdisjoint(words))
    runs = (" ".join(words[at : at + n]) for at in range(len(words)) for n in (1, 2, 3, 4))
    named = [one for run in runs for one in _bearers().get(run, ()) if one.kind != "person"]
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
