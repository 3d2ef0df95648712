"""Finds a catalog's aliases in a text."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from seqserve.catalog.words import MAX_WORDS, STOP_WORDS, Word, growing_keys

C = TypeVar("C")

_SENTENCE_END = re.compile(r"(?:^|[.!?:\n])[\s\"'“‘(]*$")


@dataclass
class Match(Generic[C]):
    words: list[Word]
    candidates: list[C]

    @property
    def start(self) -> int:
        return self.words[0].start

    @property
    def end(self) -> int:
        return self.words[-1].end

    @property
    def has_content(self) -> bool:
        """Whether it is more than function words, numbers and single letters."""
        plain = [word.plain for word in self.words]
        if all(word in STOP_WORDS for word in plain) or all(map(str.isdigit, plain)):
            return False
        return len(plain) > 1 or len(plain[0]) > 1 or not plain[0].isascii()


def find_matches(
    words: list[Word],
    look_up: Callable[[str], list[C]],
    has_prefix: Callable[[str], bool],
    firsts: int | None = None,
) -> Iterator[Match[C]]:
    """Every run of words that is an alias, overlapping ones too. It starts among the `firsts`."""
    for first in range(firsts or len(words)):
        run = words[first : first + MAX_WORDS]
        for length, forms in enumerate(growing_keys(run), 1):
            keys = [key for key in dict.fromkeys(forms) if has_prefix(key)]
            if not keys:
                break
            if candidates := [candidate for key in keys for candidate in look_up(key)]:
                yield Match(run[:length], candidates)


def without_overlaps(preferred: Iterable[C], span: Callable[[C], range]) -> list[C]:
    """Keeps each that overlaps none before it, and returns them in the text's order."""
    taken: set[int] = set()
    kept = []
    for item in preferred:
        if taken.isdisjoint(span(item)):
            taken.update(span(item))
            kept.append(item)
    return sorted(kept, key=lambda item: span(item).start)


def is_capitalised(text: str, word: Word) -> bool:
    """By the writer's choice, and not only because a sentence starts there."""
    written = text[word.start : word.end]
    if written == written.lower() or written == "I":
        return False
    starts_sentence = _SENTENCE_END.search(text, max(0, word.start - 4), word.start)
    return not starts_sentence or written[1:] != written[1:].lower()
