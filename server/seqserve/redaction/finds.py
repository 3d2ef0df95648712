"""A find is one place in a text that holds a value to remove."""

from collections.abc import Iterable
from typing import NamedTuple


class Find(NamedTuple):
    """A value at `text[start:end]`. Finds with the same type and key share a placeholder."""

    start: int
    end: int
    type: str
    key: str
    probability: float = 1.0


def join_overlapping(finds: Iterable[Find]) -> list[Find]:
    """Sort the finds, and make one of any that overlap, so that no part of either is left.

    The one that starts first gives the type, or else the longer, or else the one listed first.
    """
    joined: list[Find] = []
    for find in sorted(finds, key=lambda find: (find.start, -find.end)):
        if not joined or find.start >= joined[-1].end:
            joined.append(find)
        elif find.end > joined[-1].end:
            joined[-1] = joined[-1]._replace(end=find.end, key=f"{joined[-1].key} {find.key}")
    return joined
