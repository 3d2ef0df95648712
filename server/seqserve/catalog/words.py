"""Words, and the keys under which a run of them is looked up."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import regex

MAX_WORDS = 24  # in an alias

# Scripts with no spaces have a word a character, so that a name is found inside a sentence.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}"
_WORD = regex.compile(
    rf"(?V1)[[{_UNSPACED}]&&\p{{L}}]\p{{M}}*|[\p{{L}}\p{{N}}][\p{{L}}\p{{N}}\p{{M}}--[{_UNSPACED}]]*"
)
_LATIN = regex.compile(r"LATIN SMALL (?:LETTER|LIGATURE) (?:DOTLESS )?([A-Z]{1,2})(?: WITH .*)?")
_SPACE = regex.compile(r"\s")
_ASCII_WORD, _ASCII_MARK = re.compile(r"[a-z0-9]+"), re.compile(r"[^a-z0-9 \t-\r]+")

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
    start: int
    end: int
    plain: str  # in lower case, with no accents
    after_space: bool


def words(text: str) -> list[Word]:
    found = []
    position = 0
    for match in _WORD.finditer(text):
        plain = match[0].lower()
        if not plain.isascii():
            plain = "".join(filter(str.isalnum, unicodedata.normalize("NFD", plain)))
        start, end = match.span()
        found.append(Word(start, end, plain, bool(_SPACE.search(text, position, start))))
        position = end
    return found


def growing_keys(run: list[Word]) -> Iterator[tuple[str, str]]:
    """For the first word, the first two, and so on: `spider man` and `spiderman` for Spider-Man.

    The second form, with punctuation deleted, is the one in Bootleg's databases.
    """
    spaced = glued = ""
    for word in run:
        spaced += (" " if spaced else "") + word.plain.casefold()
        glued += (" " if glued and word.after_space else "") + word.plain
        yield spaced, glued


def whole_keys(alias: str) -> tuple[str, str]:
    """Both forms of all its words."""
    if alias.isascii():  # the same, many times sooner
        low = alias.lower()
        return " ".join(_ASCII_WORD.findall(low)), " ".join(_ASCII_MARK.sub("", low).split())
    return [("", ""), *growing_keys(words(alias))][-1]


def keys(alias: str) -> set[str]:
    spaced, glued = whole_keys(alias)
    return {spaced, glued, folded(spaced)} - {""}


def folded(key: str) -> str:
    """Without the strokes and ligatures that Unicode does not count as accents: ł, ø, đ, æ."""
    return key if key.isascii() else "".join(map(_plain_letter, key))


@cache
def _plain_letter(letter: str) -> str:
    base = _LATIN.fullmatch(unicodedata.name(letter, ""))
    return base[1].lower() if base else {"þ": "th", "ð": "d", "ə": "a"}.get(letter, letter)
