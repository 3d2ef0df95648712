"""What the linker knows of English."""

import math
from pathlib import Path

from seqserve.catalog.words import STOP_WORDS

_WORDS = Path(__file__).with_name("ordinary_words.txt").read_text().split()  # commonest first
_RANKS = {word: rank for rank, word in enumerate(_WORDS)}

# Capitalised, and yet no names by themselves.
CALENDAR = frozenset(
    """monday tuesday wednesday thursday friday saturday sunday mon tue tues wed thu thur thurs fri
    sat sun january february march april may june july august september october november
    december jan feb mar apr jun jul aug sep sept oct nov dec""".split()
)
TITLES = frozenset(
    "mr mrs ms mx dr prof sen rep gov gen col lt sgt capt rev hon jr sr sir st".split()
)
_ENDINGS = {
    "an": ("a", "", "e", "o", "any"),
    "ian": ("", "a", "y", "ium", "e"),
    "ese": ("", "a", "on"),
    "i": ("",),
    "ish": ("ey", "en", "and", "land"),
}
_IRREGULAR = {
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
# A text's word for a kind of thing, and a description's.
SYNONYMS = {
    "movie": "film",
    "book": "novel",
    "literary": "novel",
    "single": "song",
    "tv": "television",
}
SYNONYMS |= {"nation": "country", "firm": "company", "club": "team", "town": "city"}
# Works of two kinds often share a name. Each word is a sign of its kind.
MEDIA = {
    word: kind
    for kind, listed in {
        "film": "film films movie movies",
        "book": "book books novel novels author wrote written published",
        "game": "game games",
        "music": "song songs album albums",
        "series": "series franchise saga trilogy",
    }.items()
    for word in listed.split()
}


def commonness(word: str) -> float:
    """As an ordinary word: 1 for the commonest, and 0 for one that is only a name or is rare."""
    if word in STOP_WORDS:
        return 1.0
    if (rank := _RANKS.get(word)) is None:
        return 0.0
    return 1 - 0.75 * math.log1p(rank / 200) / math.log1p(len(_WORDS) / 200)


def homelands(adjective: str) -> list[str]:
    """What a place could be called whose people or things are so: `serbia` for `serbian`."""
    if adjective in _IRREGULAR:
        return [_IRREGULAR[adjective]]
    pairs = ((end, other) for end, others in _ENDINGS.items() for other in others)
    return [adjective.removesuffix(end) + other for end, other in pairs if adjective.endswith(end)]
