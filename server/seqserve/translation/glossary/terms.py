"""Glossaries, and finding their terms in a text.

Terms are looked up word by word in a hash table, so a search costs the same for any size of
glossary. A term's capitals must be in the text too, and a plural finds its singular.
"""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Self

import regex

from seqserve.text.languages import LanguageTag, parse_language
from seqserve.translation.segment.edits import Edit
from seqserve.translation.segment.masked_text import INVISIBLE, JOINER, SPACELESS

MAX_TERM_CHARS = 256

# A word, a punctuation mark, or the form feed that block markup leaves, which no term crosses.
_WORD = regex.compile(
    rf"[{SPACELESS}]|[[\w\u00ad{JOINER}]--[{SPACELESS}]]++|\S{JOINER}*|\f", regex.V1
)
_IGNORED_DIFFERENCES = str.maketrans({"’": "'"} | dict.fromkeys(INVISIBLE))
_FORBIDDEN = regex.compile(r"[\p{Cc}\p{Cs}\u2028\u2029]")
# For each language, rules of the form "a plural's ending/its singular's ending".
_PLURALS = {
    "en": "s/ es/ ies/y ves/f ves/fe men/man children/child people/person ices/ex ices/ix ses/sis",
    "de": "e/ en/ n/ er/ s/ nen/ se/",
    "es": "s/ es/ ces/z",
    "fr": "s/ x/ aux/al",
    "it": "i/o i/e e/a",
    "nl": "en/ s/",
    "pt": "s/ es/ ões/ão is/l",
}


class TermIndex:
    """The source terms of one language pair, by their normalised words."""

    def __init__(self, terms: Iterable[str]) -> None:
        self._terms_by_key: dict[str, list[str]] = {}
        self._prefixes: set[str] = set()  # the first words of each longer term
        for term in terms:
            words = [_normalized(word) for word in _WORD.findall(term)]
            self._terms_by_key.setdefault(" ".join(words), []).append(term)
            self._prefixes.update(" ".join(words[:count]) for count in range(1, len(words)))

    def matches(
        self, words: list[str], first: int, language: str
    ) -> Iterator[tuple[int, list[str]]]:
        """Yield each number of words from `first` on that is a term, with the terms spelt so."""
        prefixes = [""]
        for index in range(first, len(words)):
            forms = [words[index], *_singulars(words[index], language)]
            keys = [f"{prefix} {form}".lstrip() for prefix, form in product(prefixes, forms)]
            for key in keys:
                if key in self._terms_by_key:
                    yield index - first + 1, self._terms_by_key[key]
                    break
            prefixes = [key for key in keys if key in self._prefixes]
            if not prefixes:
                return


@dataclass
class Terms:
    """The terms of one language pair, each with its translation."""

    entries: Mapping[str, str]
    # The model writes another language than the terms', as in the first half of a pivot. So it
    # reads a placeholder for each, and never the translation.
    are_masked: bool = False
    _index: TermIndex | None = None

    def between(self, source: LanguageTag | None, target: LanguageTag | None) -> Self:
        """Return itself, so that it can stand wherever a whole `Glossary` can."""
        return self

    def index(self) -> TermIndex:
        """Return its index, which is built at the first call."""
        if self._index is None:
            self._index = TermIndex(self.entries)
        return self._index

    def masked(self) -> Self:
        """Return a copy whose terms `are_masked`, and which shares the index."""
        return replace(self, are_masked=True, _index=self.index())

    def find(self, text: str, language: str | None) -> list[Edit]:
        """Return the terms in `text`, in order, each with its translation.

        Where two overlap, the longer is kept.
        """
        index, matches = self.index(), list(_WORD.finditer(text))
        words = [_normalized(match[0]) for match in matches]
        candidates = []
        for first in range(len(words)):
            for count, terms in index.matches(words, first, language or "en"):
                start, end = matches[first].start(), matches[first + count - 1].end()
                written = text[start:end]
                if fitting := [term for term in terms if _has_capitals_of(term, written)]:
                    candidates.append(Edit(start, end, self._translation(written, fitting)))
        is_taken, kept = bytearray(len(text)), []
        for candidate in sorted(candidates, key=lambda edit: edit.start - edit.end):
            start, end, _ = candidate
            if not any(is_taken[start:end]):
                is_taken[start:end] = b"\1" * (end - start)
                kept.append(candidate)
        return sorted(kept)

    def _translation(self, written: str, terms: list[str]) -> str:
        """Return the translation of a term as the text writes it, which `terms` all match."""
        term = written if written in terms else terms[-1]
        translation = self.entries[term].strip()
        if translation == term.strip():  # the term is to be left alone
            return written
        if written[0].isupper() and term.strip()[0].islower() and translation.islower():
            return translation[0].upper() + translation[1:]
        return translation


@dataclass
class Glossary:
    """A table of terms in any number of languages.

    A row has the terms of one meaning, under the name of each language's column. Where a language
    has several, all are recognised in a source, and the first is written in a translation. That
    one is empty if none may be.
    """

    rows: Sequence[Mapping[str, Sequence[str]]]
    _terms_by_columns: dict[tuple[str, str], Terms] = field(default_factory=dict)

    @cached_property
    def columns(self) -> dict[str, LanguageTag]:
        """The language of each column, by the column's name."""
        names = dict.fromkeys(name for row in self.rows for name in row)
        return {name: tag for name in names if (tag := parse_language(name))}

    def between(self, source: LanguageTag | None, target: LanguageTag | None) -> Terms | None:
        """Return the terms for a language pair, or None if either language has no column.

        If there are only two columns, one known language is enough to tell the other.
        """
        source_column, target_column = self._column_for(source), self._column_for(target)
        if len(self.columns) == 2:
            if source_column and target is None:
                (target_column,) = self.columns.keys() - {source_column}
            elif target_column and source is None:
                (source_column,) = self.columns.keys() - {target_column}
        if not source_column or not target_column:
            return None
        key = (source_column, target_column)
        if key not in self._terms_by_columns:
            entries = {
                term: row[target_column][0]
                for row in self.rows
                if row.get(target_column, [""])[0]
                for term in filter(None, row.get(source_column, ()))
            }
            self._terms_by_columns[key] = Terms(entries)
        return self._terms_by_columns[key]

    def _column_for(self, language: LanguageTag | None) -> str | None:
        """Return the column of exactly this tag, or else the first of the same language."""
        if language is None:
            return None
        names = [name for name, tag in self.columns.items() if tag.code == language.code]
        exact = [name for name in names if self.columns[name] == language]
        return next(iter(exact or names), None)


def problem_with_entries(entries: Mapping[str, str]) -> str | None:
    """Return what is wrong with terms that a caller sent, as the end of a sentence, or None."""
    for term, translation in entries.items():
        if not term.strip() or not translation.strip():
            return "has an empty term"
        if max(len(term), len(translation)) > MAX_TERM_CHARS:
            return f"has a term of over {MAX_TERM_CHARS} characters"
        if _FORBIDDEN.search(term + translation):
            return "has a term with a line break or a control character"
    return None


def _has_capitals_of(term: str, written: str) -> bool:
    """The term `IT` is not the word "it", but the term `folder` is the word "Folder"."""
    term_words, written_words = _WORD.findall(term), _WORD.findall(written)
    return not any(
        wanted.isupper() and actual.islower()
        for term_word, word in zip(term_words, written_words, strict=False)
        for wanted, actual in zip(term_word, word.translate(_IGNORED_DIFFERENCES), strict=False)
    )


def _normalized(word: str) -> str:
    return unicodedata.normalize("NFC", word.translate(_IGNORED_DIFFERENCES)).casefold()


def _singulars(word: str, language: str) -> Iterator[str]:
    """Yield each word of which this one could be the plural."""
    for rule in _PLURALS.get(language, "").split():
        plural_ending, singular_ending = rule.split("/")
        if not word.endswith(plural_ending):
            continue
        singular = word.removesuffix(plural_ending) + singular_ending
        # English adds -es only after these letters, so "planes" is not the plural of "plan".
        takes_es = singular.endswith(("o", "s", "x", "z", "ch", "sh"))
        if len(singular) > 2 and (takes_es or (language, rule) != ("en", "es/")):
            yield singular
