"""Finds every other place where an instance has a value that was found once.

A tagger that finds `Nina Simone` may miss a later `nina`. So values are compared as their words,
without case or accents, and each word of a person's name counts by itself too.
"""

from collections.abc import Iterator
from itertools import pairwise

import regex

from seqserve.redaction.finds import Find, join_overlapping
from seqserve.redaction.names import EVERYDAY_ZIPF, fold, is_as_frequent_as
from seqserve.redaction.policy import PERSON

# A word that is the name of a tag, as in </li>, is left out.
_WORD = regex.compile(r"(?<![\p{L}\p{M}]|</?)[\p{L}\p{M}]++|(?<!\d)\d++")
_WITHIN_A_VALUE = regex.compile(r"[^<>\[\]{}|,;!?\n]{0,3}")
_WITHIN_A_NAME = regex.compile(r"[ -]|(?<=\b\p{L})\. ?| (?:\p{L}\.? ){1,2}|['’]")
_NO_NAME = frozenset("al bin da de del der di dr du el ibn jr la le mr mrs ms sr van von".split())
_MAX_VALUE_WORDS = 12
_MIN_VALUE_CHARS = 4  # A shorter value that is no name, such as 12, is removed only where found.

Words = tuple[str, ...]


def words_of(text: str) -> Words:
    """Return a value's words and numbers, in the form in which they are compared."""
    return tuple(fold(word) for word in _WORD.findall(text))


def with_repeats(texts: list[str], finds_by_text: list[list[Find]]) -> list[list[Find]]:
    """Return each text's finds with the repeats of any text's values, sorted and apart."""
    finds_by_text = [
        _join_names(text, join_overlapping(finds))
        for text, finds in zip(texts, finds_by_text, strict=True)
    ]
    values = _Values()
    for text, finds in zip(texts, finds_by_text, strict=True):
        for find in finds:
            values.add(text, find)
    all_finds = []
    for text, finds in zip(texts, finds_by_text, strict=True):
        joined = _join_names(text, join_overlapping([*finds, *values.find_in(text)]))
        all_finds.append([values.with_owner(find) for find in joined])
    return all_finds


class _Values:
    """The values that have been found in an instance."""

    def __init__(self) -> None:
        self._finds: dict[Words, Find] = {}
        self._lengths: dict[str, set[int]] = {}  # of the values that start with each word
        self._needs_capital: dict[Words, bool] = {}  # as `Will` does, to be a name
        self._full_names: dict[str, set[str]] = {}  # the keys of those that have each word

    def add(self, text: str, find: Find) -> None:
        """Remember a value, and if it is a name, each of its words."""
        written = text[find.start : find.end]
        words = words_of(written)
        if find.type != PERSON:
            if len("".join(words)) >= _MIN_VALUE_CHARS:
                self._remember(words, find, needs_capital=False)
                if find.key.isdigit():
                    self._remember((find.key,), find, needs_capital=False)
            return
        if len(words) > 1:
            self._remember(words, find, needs_capital=False)
            self._remember(("".join(words),), find, needs_capital=False)  # as in a user name
        for word in words:
            if len(word) > 1 and word not in _NO_NAME and not word.isdigit():
                is_everyday = is_as_frequent_as(word, EVERYDAY_ZIPF)
                needs_capital = is_everyday and (len(words) > 1 or not written.islower())
                self._remember((word,), find._replace(key=word), needs_capital)
                if len(words) > 1:
                    self._full_names.setdefault(word, set()).add(find.key)

    def find_in(self, text: str) -> Iterator[Find]:
        """Yield each place in a text that has one of the values."""
        if not self._finds:
            return
        matches = list(_WORD.finditer(text))
        words = [fold(match[0]) for match in matches]
        for first, word in enumerate(words):
            for length in self._lengths.get(word, ()):
                value, run = tuple(words[first : first + length]), matches[first : first + length]
                find = self._finds.get(value)
                if find is None or (self._needs_capital[value] and run[0][0].islower()):
                    continue
                gaps = pairwise(run)
                if all(_WITHIN_A_VALUE.fullmatch(text, a.end(), b.start()) for a, b in gaps):
                    yield find._replace(start=run[0].start(), end=run[-1].end())

    def with_owner(self, find: Find) -> Find:
        """Give a lone first or last name the key of the full name, if only one person has it."""
        owners = self._full_names.get(find.key, set()) if find.type == PERSON else set()
        return find._replace(key=min(owners)) if len(owners) == 1 else find

    def _remember(self, words: Words, find: Find, needs_capital: bool) -> None:
        if 0 < len(words) <= _MAX_VALUE_WORDS:
            self._finds.setdefault(words, find)
            self._lengths.setdefault(words[0], set()).add(len(words))
            self._needs_capital[words] = needs_capital and self._needs_capital.get(words, True)


def _join_names(text: str, finds: list[Find]) -> list[Find]:
    """Make one find of the neighbouring parts of a name, and give each name its words as a key."""
    joined: list[Find] = []
    for find in finds:
        last = joined[-1] if joined else None
        is_same_name = (
            last
            and last.type == find.type == PERSON
            and _WITHIN_A_NAME.fullmatch(text, last.end, find.start)
        )
        if last and is_same_name:
            joined[-1] = last._replace(end=find.end)
        else:
            joined.append(find)
    return [
        find._replace(key=" ".join(words_of(text[find.start : find.end])))
        if find.type == PERSON
        else find
        for find in joined
    ]
