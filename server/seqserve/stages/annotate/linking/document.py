"""Holds the text that is being linked, with its words, its capitals and the tagger's mentions."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace

from seqserve.catalog.words import MAX_ALIAS_WORDS, Word, split_words
from seqserve.contract.mention import Mention
from seqserve.stages.annotate.lines import unwrap_lines
from seqserve.stages.annotate.linking import particles, spelling
from seqserve.stages.annotate.matches import AliasMatch, CandidateT, find_matches, is_capitalised

_AMPERSAND = re.compile(r"(?<=\w )&(?= \w)")
_MAX_WORDS_WITH_SUFFIX = 6  # in a name whose last word has a particle


class TaggedDocument:
    """A text, and what the linker's steps all need to know about it. Offsets are the original's.

    `tags` are the tagger's mentions. They are None, rather than empty, if there is no tagger.
    """

    def __init__(self, text: str, tags: list[Mention] | None) -> None:
        self.text = text = unwrap_lines(text)
        self.words = split_words(text)
        if tags is not None:
            tags = [replace(tag, end=spelling.include_last_dot(text, tag.end)) for tag in tags]
        self.tags = tags
        self.tag_at = {offset: tag for tag in tags or () for offset in range(tag.start, tag.end)}
        # The starts of the words that have a capital, other than for being first in a sentence.
        self.capitalised_starts = {word.start for word in self.words if is_capitalised(text, word)}
        # The starts of the words that are in an alias. Each catalog's search sets them anew.
        self.alias_word_starts: set[int] = set()
        self.is_all_capitals = text.isupper()
        # The writer uses capitals for names, so a word's letter case is evidence.
        self.is_cased = bool(self.capitalised_starts) and not self.is_all_capitals

    def word_index(self, offset: int) -> int:
        """Return the index of the first word that starts at this offset or later."""
        return bisect_left(self.words, offset, key=lambda word: word.start)

    def words_within(self, start: int, end: int) -> list[Word]:
        """Return the words that start between two offsets."""
        return self.words[self.word_index(start) : self.word_index(end)]

    def find_aliases(
        self, look_up: Callable[[str], list[CandidateT]], has_prefix: Callable[[str], bool]
    ) -> Iterator[AliasMatch[CandidateT]]:
        """Yield each run of words that is an alias, as it is written or without its particles.

        The arguments are those of `find_matches`.
        """
        matches = list(find_matches(self.words, look_up, has_prefix))
        yield from matches
        yield from self._find_aliases_with_ampersands(look_up, has_prefix)
        edge_starts = {match.words[0].start for match in matches}
        edge_starts |= {match.words[-1].start for match in matches}
        for index, word in enumerate(self.words):
            if word.start in edge_starts or word.plain[:1] < particles.FIRST_AFTER_CYRILLIC:
                continue
            for stem in particles.strip_prefixes(self.text, word):
                run = [stem, *self.words[index + 1 : index + MAX_ALIAS_WORDS]]
                yield from find_matches(run, look_up, has_prefix, only_from_first_word=True)
            for stem in particles.strip_suffixes(self.text, word):
                run = [*self.words[max(0, index + 1 - _MAX_WORDS_WITH_SUFFIX) : index], stem]
                for match in find_matches(run, look_up, has_prefix):
                    if match.end == stem.end:
                        yield match

    def _find_aliases_with_ampersands(
        self, look_up: Callable[[str], list[CandidateT]], has_prefix: Callable[[str], bool]
    ) -> Iterator[AliasMatch[CandidateT]]:
        """Yield the aliases that have `and` where the text has `&`, which is no word of its."""
        ampersands = {
            Word(match.start(), match.end(), "and", True)
            for match in _AMPERSAND.finditer(self.text)
        }
        if not ampersands:
            return
        for match in find_matches(sorted([*self.words, *ampersands]), look_up, has_prefix):
            if not ampersands.isdisjoint(match.words[1:-1]):
                words = [word for word in match.words if word not in ampersands]
                yield AliasMatch(words, match.candidates)
