"""What the linker knows of English."""

import math
from pathlib import Path

from seqserve.catalog.words import STOP_WORDS

_WORDS = Path(__file__).with_name("ordinary_words.txt").read_text().split()  # commonest first
_RANKS = {word: rank for rank, word in enumerate(_WORDS)}

# Capitalised, and yet no names by themselves.
CALENDAR = frozenset(
    """monday tuesday wednesday thursday friday saturday sunday mon tue tues wed thu thur thurs fri sat
    sun january february march april may june july august september october november december jan
    feb mar apr jun jul aug sep sept oct nov dec""".split()
)
TITLES = frozenset(
    "mr mrs ms mx dr prof sen rep gov gen col lt sgt capt rev hon jr sr sir st".split()
)


def commonness(word: str) -> float:
    """As an ordinary word: 1 for the commonest, and 0 for one that is only a name or is rare."""
    if word in STOP_WORDS:
        return 1.0
    if (rank := _RANKS.get(word)) is None:
        return 0.0
    return 1 - 0.75 * math.log1p(rank / 200) / math.log1p(len(_WORDS) / 200)
