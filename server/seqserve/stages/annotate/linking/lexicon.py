"""Holds the linker's knowledge of English: its ordinary words, and a few short word lists.

All words are in lower case. `models/linker/words.py` writes `ordinary_words.txt`.
"""

import math
from pathlib import Path

from seqserve.catalog.words import STOP_WORDS

ORDINARY_WORDS_FILE = Path(__file__).with_name("ordinary_words.txt")  # the commonest come first
_ORDINARY_WORDS = ORDINARY_WORDS_FILE.read_text().split()
_RANK_BY_WORD = {word: rank for rank, word in enumerate(_ORDINARY_WORDS)}
_RANK_SCALE = 200  # beyond this rank, commonness falls with the logarithm of the rank
_COMMONNESS_RANGE = 0.75  # between the first word of the list and the last

# These two lists have words that are capitalised, and yet are no names by themselves.
CALENDAR_WORDS = frozenset(
    """monday tuesday wednesday thursday friday saturday sunday mon tue tues wed thu thur thurs fri
    sat sun january february march april may june july august september october november
    december jan feb mar apr jun jul aug sep sept oct nov dec""".split()
)
TITLES = frozenset(
    "mr mrs ms mx dr prof sen rep gov gen col lt sgt capt rev hon jr sr sir st".split()
)
# Adding one of these to a name does not make it another name.
NAME_FILLERS = STOP_WORDS | TITLES | {"inc", "corp", "ltd", "plc", "co"}

# Each ending of an adjective, with the endings that the name of its place may have instead.
_PLACE_ENDINGS = {
    "an": ("a", "", "e", "o", "any"),
    "ian": ("", "a", "y", "ium", "e"),
    "ese": ("", "a", "on"),
    "i": ("",),
    "ish": ("ey", "en", "and", "land"),
}
_PLACE_BY_IRREGULAR_ADJECTIVE = {
    "american": "united states",
    "british": "united kingdom",
    "czech": "czech republic",
    "danish": "denmark",
    "dutch": "netherlands",
    "filipino": "philippines",
    "finnish": "finland",
    "french": "france",
    "greek": "greece",
    "irish": "ireland",
    "norwegian": "norway",
    "portuguese": "portugal",
    "scottish": "scotland",
    "spanish": "spain",
    "swiss": "switzerland",
    "thai": "thailand",
    "welsh": "wales",
}

# These map a text's word for a kind of thing to the word that descriptions use.
SYNONYMS = {
    "movie": "film",
    "book": "novel",
    "literary": "novel",
    "single": "song",
    "tv": "television",
    "nation": "country",
    "firm": "company",
    "club": "team",
    "town": "city",
}
# Works in two media often share a name. Each of these words is a sign of its medium.
_WORDS_BY_MEDIUM = {
    "film": "film films movie movies".split(),
    "book": "book books novel novels author wrote written published".split(),
    "game": "game games".split(),
    "music": "song songs album albums".split(),
    "series": "series franchise saga trilogy".split(),
}
MEDIUM_BY_WORD = {word: medium for medium, words in _WORDS_BY_MEDIUM.items() for word in words}


def commonness(word: str) -> float:
    """Return how common an ordinary word this is: up to 1, and 0 if it is rare or only a name."""
    if word in STOP_WORDS:
        return 1.0
    rank = _RANK_BY_WORD.get(word)
    if rank is None:
        return 0.0
    log_last_rank = math.log1p(len(_ORDINARY_WORDS) / _RANK_SCALE)
    return 1 - _COMMONNESS_RANGE * math.log1p(rank / _RANK_SCALE) / log_last_rank


def places_for_adjective(adjective: str) -> list[str]:
    """Return guesses at the name of an adjective's place. For `serbian`, one is `serbia`."""
    if adjective in _PLACE_BY_IRREGULAR_ADJECTIVE:
        return [_PLACE_BY_IRREGULAR_ADJECTIVE[adjective]]
    guesses = []
    for adjective_ending, place_endings in _PLACE_ENDINGS.items():
        if adjective.endswith(adjective_ending):
            stem = adjective.removesuffix(adjective_ending)
            guesses += [stem + ending for ending in place_endings]
    return guesses
