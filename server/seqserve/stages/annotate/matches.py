"""Finds the runs of words in a text that are aliases, for both the linker and Bootleg.

From each word, a run grows a word at a time for as long as some alias starts with it.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from seqserve.catalog.words import MAX_ALIAS_WORDS, STOP_WORDS, Word, prefix_keys

# Matches what comes before a sentence's first word, within the last few characters.
_BEFORE_SENTENCE = re.compile(r"(?:^|[.!?:\n])[\s\"'“‘(]*$")
_BEFORE_SENTENCE_CHARS = 4


class _HasOffsets(Protocol):
    @property
    def start(self) -> int: ...

    @property
    def end(self) -> int: ...


CandidateT = TypeVar("CandidateT")
SpanT = TypeVar("SpanT", bound=_HasOffsets)


@dataclass
class AliasMatch(Generic[CandidateT]):
    """A run of words that is an alias, with what the alias was found to name."""

    words: list[Word]
    candidates: list[CandidateT]

    @property
    def start(self) -> int:
        return self.words[0].start

    @property
    def end(self) -> int:
        return self.words[-1].end

    @property
    def has_content(self) -> bool:
        """Whether it is more than stop words, numbers, or a single ASCII letter."""
        plain_words = [word.plain for word in self.words]
        if STOP_WORDS.issuperset(plain_words) or all(map(str.isdigit, plain_words)):
            return False
        return len(plain_words) > 1 or len(plain_words[0]) > 1 or not plain_words[0].isascii()


def find_matches(
    words: list[Word],
    look_up: Callable[[str], list[CandidateT]],
    has_prefix: Callable[[str], bool],
    only_from_first_word: bool = False,
) -> Iterator[AliasMatch[CandidateT]]:
    """Yield every run of words that is an alias, including runs that overlap.

    `look_up` returns a key's candidates, and `has_prefix` says whether any key starts with one.
    """
    for first in range(1 if only_from_first_word else len(words)):
        run = words[first : first + MAX_ALIAS_WORDS]
        for length, spaced_and_glued in enumerate(prefix_keys(run), 1):
            keys = [key for key in dict.fromkeys(spaced_and_glued) if has_prefix(key)]
            if not keys:
                break
            candidates = [candidate for key in keys for candidate in look_up(key)]
            if candidates:
                yield AliasMatch(run[:length], candidates)


def drop_overlaps(spans_by_preference: Iterable[SpanT]) -> list[SpanT]:
    """Keep each span that overlaps no span kept before it, and return them in the text's order."""
    taken_offsets: set[int] = set()
    kept = []
    for span in spans_by_preference:
        offsets = range(span.start, span.end)
        if taken_offsets.isdisjoint(offsets):
            taken_offsets.update(offsets)
            kept.append(span)
    return sorted(kept, key=lambda span: span.start)


def is_capitalised(text: str, word: Word) -> bool:
    """Return whether the word has a capital by choice, and not only as a sentence's first."""
    written = text[word.start : word.end]
    if written == written.lower() or written == "I":
        return False
    search_start = max(0, word.start - _BEFORE_SENTENCE_CHARS)
    starts_sentence = _BEFORE_SENTENCE.search(text, search_start, word.start)
    return not starts_sentence or written[1:] != written[1:].lower()
