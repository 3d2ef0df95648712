"""Restores letters that a model cannot write. T5 has no `Ö`, and writes its unknown token instead.

Each letter of the target language that the model lacks is tried in that place, and the one that
makes the commonest real word is taken. If none makes a real word, the mark stays, with a warning.
"""

from collections.abc import Callable
from functools import lru_cache
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import regex

from seqserve.text.languages import LanguageTag
from seqserve.translation.languages.words import UNLISTED, frequency

UNKNOWN = "\N{REPLACEMENT CHARACTER}"  # how the detokenizer spells the unknown token
MAX_UNKNOWN = 2  # in a word
MIN_LONE_LETTER = 5.5  # the frequency at which a letter by itself is a word, as the French à is
MIN_STEM, MIN_TAIL = 6, 4  # the letters of a known beginning, and of a compound's known last part

_WORD_WITH_UNKNOWN = regex.compile(
    rf"(?<![\p{{L}}{UNKNOWN}])\p{{L}}*+{UNKNOWN}[\p{{L}}{UNKNOWN}]*+"
)
_NUMBER_AFTER = regex.compile(r"\s*(\d+)")
_SECTION = r"(?i)\b(?:sections?|sec\.|paragraphs?|para\.|articles?|clauses?)\s*{}\b"
_OPENS_SENTENCE = regex.compile(r"(?r)(?:\A|\p{Sentence_Terminal}|:\s*[\"«“„])\W*\Z")
_SENTENCE_END = regex.compile(r"[.?!]")
_BASE_LETTERS = regex.compile(r'^\s*base: "(.*)"', regex.MULTILINE)


def restore_letters(
    source: str, answer: str, language: LanguageTag, can_write: Callable[[str], bool]
) -> str:
    """Return the answer with a character for each UNKNOWN that one can be found for."""
    lacking = [letter for letter in alphabet_of(language) if not can_write(letter)]

    def restore(match: "regex.Match[str]") -> str:
        word: str = match[0]
        number = _NUMBER_AFTER.match(answer, match.end())
        if word == UNKNOWN and number and regex.search(_SECTION.format(number[1]), source):
            return "§"
        opens_sentence = bool(_OPENS_SENTENCE.search(answer, 0, match.start()))
        if real_word := _commonest_word(word, lacking, language.code, opens_sentence):
            return real_word
        ending = _SENTENCE_END.search(answer, match.end())
        opening = {"?": "¿", "!": "¡"}.get(ending[0]) if ending else None
        if language.language == "es" and opening and word.rfind(UNKNOWN) == 0:
            return opening + word[1:]
        return word

    return str(_WORD_WITH_UNKNOWN.sub(restore, answer))


def _commonest_word(word: str, lacking: list[str], language: str, opens_sentence: bool) -> str:
    """Return the commonest real word that has one of the `lacking` letters for each UNKNOWN."""
    parts = word.split(UNKNOWN)
    if len(parts) > 1 + MAX_UNKNOWN:
        return ""
    others = "".join(parts)
    is_upper = len(others) > 1 and others.isupper()
    best, best_rank = "", (UNLISTED, False)
    for letters in product(lacking, repeat=len(parts) - 1):
        spelling = "".join(map(str.__add__, parts, [*letters, ""]))
        offsets = [offset for offset, character in enumerate(word) if character == UNKNOWN]
        if not is_upper and any(spelling[offset].isupper() for offset in offsets if offset):
            continue
        suits_its_place = letters[0].isupper() == (is_upper or (opens_sentence and not parts[0]))
        rank = (_realness(spelling, offsets[-1], language), suits_its_place)
        if rank[0] > UNLISTED and rank > best_rank:
            best, best_rank = spelling, rank
    return best


def _realness(word: str, last_restored: int, language: str) -> float:
    """Return the word's frequency. A rare inflection or compound of known words has a low one."""
    whole = frequency(word, language)
    if len(word) == 1:
        return whole if whole >= MIN_LONE_LETTER else UNLISTED
    if whole > UNLISTED:
        return whole
    for length in range(len(word) - 1, max(1, last_restored), -1):
        stem, tail = word[:length], word[length:]
        has_known_tail = len(tail) >= MIN_TAIL and frequency(tail, language) > UNLISTED
        if frequency(stem, language) > UNLISTED and (length >= MIN_STEM or has_known_tail):
            return UNLISTED + length / 100 + frequency(stem, language) / 1000
    return UNLISTED


@lru_cache(256)  # each has about a hundred letters
def alphabet_of(language: LanguageTag) -> str:
    """Return CLDR's letters for a language, or none if it has no record of the language.

    They come from a file of Google Fonts' package, whose own reader would parse all of its files.
    """
    package = find_spec("gflanguages")
    assert package is not None  # it is a dependency
    folder = Path(str(package.origin)).parent / "data" / "languages"
    if not (folder / "en_Latn.textproto").exists():
        raise RuntimeError(f"The gflanguages package has no alphabets in {folder}")
    path = folder / f"{language.language}_{language.usual_script}.textproto"
    record = _BASE_LETTERS.search(path.read_text("utf-8")) if path.exists() else None
    return "".join(letter for letter in record[1].split() if len(letter) == 1) if record else ""
