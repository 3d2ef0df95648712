"""Splits a text into words, and turns a run of words into the keys that a catalog looks up.

A key ignores letter case, accents and punctuation. It has two main forms. The spaced form has a
space between every two words: `Spider-Man` is `spider man`. The glued form has one only where the
text has white space: `spiderman`. Bootleg's databases use the glued form.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import regex

MAX_ALIAS_WORDS = 24

# In a script with no spaces each character is a word, so that a name is found inside a sentence.
_UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}"
_UNSPACED_LETTER = rf"[[{_UNSPACED_SCRIPTS}]&&\p{{L}}]\p{{M}}*"
_SPACED_WORD = rf"[\p{{L}}\p{{N}}][\p{{L}}\p{{N}}\p{{M}}--[{_UNSPACED_SCRIPTS}]]*"
_WORD = regex.compile(f"(?V1){_UNSPACED_LETTER}|{_SPACED_WORD}")
_SPACE = regex.compile(r"\s")
_ASCII_WORD = re.compile(r"[a-z0-9]+")
_ASCII_PUNCTUATION = re.compile(r"[^a-z0-9 \t-\r]+")
# Finds the base letters in a Unicode name, such as LATIN SMALL LETTER L WITH STROKE.
_LATIN_LETTER_NAME = regex.compile(
    r"LATIN SMALL (?:LETTER|LIGATURE) (?:DOTLESS )?([A-Z]{1,2})(?: WITH .*)?"
)
_OTHER_BASE_LETTERS = {"þ": "th", "ð": "d", "ə": "a"}  # their Unicode names do not tell

STOP_WORDS = frozenset(
    """
    a about above across after again against all almost along already also always am among an and
    another any anyone anything are around as at back be became because become becomes been before
    behind being below beside between beyond both but by call can cannot could d did didn do does
    doesn doing don done down during each eight either eleven else enough even ever every everyone
    everything few fifty first five for former four from front full further get give go had has
    have he her here hers herself him himself his how however hundred i if in into is isn it its
    itself just keep last least less ll m made make many may me might more most move much must my
    myself name neither never next nine no nobody none nor not nothing now of off often on once one
    only onto or other others our ours out over own part per please put re s same say see seven
    several she should show side since six so some someone something still such t take ten than
    that the their them themselves then there these they third this those though three through to
    together too top toward towards twelve twenty two under until up upon us used using ve very via
    was wasn we well were what whatever when where whether which while who whole whom whose why
    will with within without would yet you your yours yourself
    """.split()
)


class Word(NamedTuple):
    """The word at `text[start:end]`."""

    start: int
    end: int
    plain: str  # in lower case, with no accents
    after_space: bool  # there is white space between it and the word before


def split_words(text: str) -> list[Word]:
    """Return the text's runs of letters and digits. Punctuation belongs to no word."""
    words = []
    previous_end = 0
    for match in _WORD.finditer(text):
        plain = match[0].lower()
        if not plain.isascii():
            plain = "".join(filter(str.isalnum, unicodedata.normalize("NFD", plain)))
        start, end = match.span()
        words.append(Word(start, end, plain, bool(_SPACE.search(text, previous_end, start))))
        previous_end = end
    return words


def prefix_keys(words: list[Word]) -> Iterator[tuple[str, str]]:
    """Yield the spaced and the glued key of the first word, of the first two, and so on."""
    spaced = glued = ""
    for word in words:
        if spaced:
            spaced += " "
        if glued and word.after_space:
            glued += " "
        spaced += word.plain.casefold()
        glued += word.plain
        yield spaced, glued


def spaced_and_glued_keys(alias: str) -> tuple[str, str]:
    """Return the spaced and the glued key of a whole alias. Both are empty if it has no words."""
    if alias.isascii():  # this gives the same result, many times faster
        lowered = alias.lower()
        spaced = " ".join(_ASCII_WORD.findall(lowered))
        glued = " ".join(_ASCII_PUNCTUATION.sub("", lowered).split())
        return spaced, glued
    keys = list(prefix_keys(split_words(alias)))
    return keys[-1] if keys else ("", "")


def spaced_key(text: str) -> str:
    """Return the text's plain words, joined by spaces."""
    spaced, _ = spaced_and_glued_keys(text)
    return spaced


def alias_keys(alias: str) -> set[str]:
    """Return every key under which an alias is indexed."""
    spaced, glued = spaced_and_glued_keys(alias)
    return {spaced, glued, fold_letters(spaced)} - {""}


def fold_letters(key: str) -> str:
    """Remove the strokes and ligatures that Unicode does not count as accents: ł, ø, đ and æ."""
    return key if key.isascii() else "".join(map(_base_letters, key))


@cache
def _base_letters(letter: str) -> str:
    if match := _LATIN_LETTER_NAME.fullmatch(unicodedata.name(letter, "")):
        return str(match[1].lower())
    return _OTHER_BASE_LETTERS.get(letter, letter)
