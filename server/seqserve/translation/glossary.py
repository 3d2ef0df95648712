"""Terms that must be translated one way. Finding them costs the same for any size of glossary."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Self

import regex

from seqserve.text.languages import LanguageTag, parse
from seqserve.translation.overlay import Edit
from seqserve.translation.protect import INVISIBLE, SPACELESS

MAX_TERM_CHARS = 256
MAX_ENDING = 3  # letters
MIN_IN_COMPOUND = 5  # letters

_TOKEN = regex.compile(rf"[{SPACELESS}]|[[\w\u00ad\u2060]--[{SPACELESS}]]++|\S\u2060*|\f", regex.V1)
_FOLDED = str.maketrans({"’": "'"} | dict.fromkeys(INVISIBLE))
_SAME_LENGTH = str.maketrans("’İ\u00a0", "'i ")
_LETTERS = regex.compile(rf"[\w--[{SPACELESS}]]*", regex.V1)
# A plural's ending, and its singular's.
_PLURALS = {
    "en": "s/ es/ ies/y ves/f ves/fe men/man children/child people/person ices/ex ices/ix ses/sis",
    "de": "e/ en/ n/ er/ s/ nen/ se/",
    "es": "s/ es/ ces/z",
    "fr": "s/ x/ aux/al",
    "it": "i/o i/e e/a",
    "nl": "en/ s/",
    "pt": "s/ es/ ões/ão is/l",
}


def _key(word: str) -> str:
    return unicodedata.normalize("NFC", word.translate(_FOLDED)).casefold()


@dataclass
class Terms:
    """For one pair of languages."""

    entries: Mapping[str, str]
    are_held: bool = False  # the model does not write the target's language, so it never reads them
    _index: "_Index | None" = None

    def between(self, source: LanguageTag | None, target: LanguageTag | None) -> Self:
        return self

    def index(self) -> "_Index":
        self._index = self._index or _Index(self.entries)
        return self._index

    def held(self) -> Self:
        return replace(self, are_held=True, _index=self.index())

    def find(self, text: str, language: str | None) -> list[Edit]:
        """In order and apart, each with its translation. The longest wins."""
        index, tokens = self.index(), list(_TOKEN.finditer(text))
        words, found = [_key(token[0]) for token in tokens], []
        for first in range(len(words)):
            for count, entries in index.matches(words, first, language or "en"):
                start, end = tokens[first].start(), tokens[first + count - 1].end()
                source = next((one for one in entries if one == text[start:end]), entries[-1])
                target = self.entries[source].strip()
                if target == source.strip():
                    target = text[start:end]
                elif text[start].isupper() and source.strip()[0].islower() and target.islower():
                    target = target[0].upper() + target[1:]
                found.append(Edit(start, end, target))
        is_taken, kept = bytearray(len(text)), []
        for one in sorted(found, key=lambda one: one.start - one.end):
            if not any(is_taken[one.start : one.end]):
                is_taken[one.start : one.end] = b"\1" * (one.end - one.start)
                kept.append(one)
        return sorted(kept)


class _Index:
    def __init__(self, entries: Iterable[str]) -> None:
        self._terms: dict[str, list[str]] = {}
        self._starts: set[str] = set()  # of longer terms
        for term in entries:
            words = [_key(word) for word in _TOKEN.findall(term)]
            self._terms.setdefault(" ".join(words), []).append(term)
            self._starts.update(" ".join(words[:count]) for count in range(1, len(words)))

    def matches(
        self, words: list[str], first: int, language: str
    ) -> Iterator[tuple[int, list[str]]]:
        """Each count of words from `first` on that is a term, with the entries that spell it."""
        starts = [""]
        for at in range(first, len(words)):
            forms = [words[at], *_singulars(words[at], language)]
            keys = [f"{start} {form}".lstrip() for start, form in product(starts, forms)]
            if entries := next((self._terms[key] for key in keys if key in self._terms), None):
                yield at - first + 1, entries
            if not (starts := [key for key in keys if key in self._starts]):
                return


def _singulars(word: str, language: str) -> Iterator[str]:
    for rule in _PLURALS.get(language, "").split():
        plural, singular = rule.split("/")
        if word.endswith(plural):
            stem = word.removesuffix(plural) + singular
            is_english_es = (language, rule) == ("en", "es/")
            if len(stem) > 2 and (not is_english_es or stem.endswith((*"osxz", "ch", "sh"))):
                yield stem


@dataclass
class Glossary:
    """A row has the terms of one meaning, by the name of their language. The first is preferred."""

    rows: Sequence[Mapping[str, Sequence[str]]]
    _pairs: dict[tuple[str, str], Terms] = field(default_factory=dict)

    @cached_property
    def columns(self) -> dict[str, LanguageTag]:
        names = dict.fromkeys(name for row in self.rows for name in row)
        return {name: tag for name in names if (tag := parse(name))}

    def between(self, source: LanguageTag | None, target: LanguageTag | None) -> Terms | None:
        """None if it lacks one of the two. With two columns, one language tells the other."""
        one, other = self._column(source), self._column(target)
        if len(self.columns) == 2 and bool(source) != bool(target) and (one or other):
            (rest,) = self.columns.keys() - {one, other}
            one, other = one or rest, other or rest
        if not one or not other:
            return None
        if (one, other) not in self._pairs:
            rows = (row for row in self.rows if row.get(other))
            entries = {term: row[other][0] for row in rows for term in row.get(one, ())}
            self._pairs[one, other] = Terms(entries)
        return self._pairs[one, other]

    def _column(self, tag: LanguageTag | None) -> str | None:
        kin = [name for name, own in self.columns.items() if tag and own.language == tag.language]
        return next((name for name in kin if self.columns[name] == tag), next(iter(kin), None))


def problem_of(entries: Mapping[str, str]) -> str | None:
    for source, target in entries.items():
        if not source.strip() or not target.strip():
            return "has an empty term"
        if max(len(source), len(target)) > MAX_TERM_CHARS:
            return f"has a term of over {MAX_TERM_CHARS} characters"
        if not f"{source}{target}".replace("\u00a0", "").replace("\u200c", "").isprintable():
            return "has a term with a line break or a control character"
    return None


def occurrences(term: str, answer: str) -> Iterator[tuple[int, int]]:
    """The whole words that have it. It may take an ending, and a long one may be in a compound."""
    wanted, text = (one.translate(_SAME_LENGTH).lower() for one in (term, answer))
    end = 0
    while (start := text.find(wanted, end)) >= 0:
        end = start + len(wanted)
        before = len(_LETTERS.match(text[max(0, start - 64) : start][::-1])[0])
        after = len(_LETTERS.match(text, end)[0])
        is_long = len(term) >= MIN_IN_COMPOUND
        if is_long or (not before and after <= min(len(term) - 1, MAX_ENDING)):
            yield start - before, (end := end + after)
