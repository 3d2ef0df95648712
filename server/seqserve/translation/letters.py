"""Letters that a model cannot write. T5 has no `Ö`, and puts its unknown token in that place.

Each letter of the target language that the model lacks has a proxy that it has: `ö` for `Ö`, `oe`
for `œ`. The letter whose proxy makes the likeliest answer is the one that was meant.
"""

import re
import unicodedata
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from seqserve.text.languages import LanguageTag

UNKNOWN = "\N{REPLACEMENT CHARACTER}"
_SPELT = {
    "æ": "ae",
    "đ": "d",
    "ð": "d",
    "ı": "i",
    "ł": "l",
    "ø": "o",
    "œ": "oe",
    "ß": "ss",
    "þ": "th",
}
_BASE_LETTERS = re.compile(r'^\s*base: "(.*)"', re.MULTILINE)


def alphabet(language: LanguageTag) -> str:
    """CLDR's letters for it, from Google Fonts' package, whose own reader parses every file."""
    spec = find_spec("gflanguages")
    assert spec is not None
    name = f"data/languages/{language.language}_{language.usual_script}.textproto"
    path = Path(spec.origin or "").parent / name
    found = _BASE_LETTERS.search(path.read_text("utf-8")) if path.exists() else None
    letters = [letter for letter in (found[1].split() if found else ()) if len(letter) == 1]
    return "".join(letters) + {"es": "¿¡"}.get(language.language, "")


def proxies(letters: str, can_write: Callable[[str], bool]) -> dict[str, str]:
    """For those of `letters` that it cannot write."""
    found = {}
    for letter in letters:
        if not can_write(letter):
            small = letter.lower()
            bare = _SPELT.get(small) or "".join(
                filter(str.isalpha, unicodedata.normalize("NFD", small))
            )
            if (
                (proxy := small if can_write(small) else bare) and can_write(proxy)
            ) or not letter.isalpha():
                found[letter] = proxy
    return found


def candidates(word: str, lacking: dict[str, str], opens_sentence: bool) -> dict[str, str]:
    """For a word's first UNKNOWN: each way to spell the word with a proxy, and the letter for it.

    Of letters with one proxy, the one that suits the place is taken.
    """
    before, _, after = word.partition(UNKNOWN)
    is_first = not any(map(str.isalnum, before))
    others = [c for c in before + after if c.isalpha()]
    is_upper = len(others) > 1 and all(c.isupper() for c in others)
    # A word that begins with a letter of which both forms are lacking shows no case.
    wants_capital = is_upper or (is_first and opens_sentence)
    may_be_capital = is_upper or not before[-1:].isalnum()  # as in `API-Änderung` and `l'État`
    found: dict[str, str] = {}
    for letter in sorted(lacking, key=lambda one: one.isupper() != wants_capital):
        if (may_be_capital or letter.islower()) and (letter.isalpha() or is_first):
            spelt = before + lacking[letter] + after.replace(UNKNOWN, "")
            found.setdefault(spelt.lower() if is_upper else spelt, letter)
    found.pop("", None)
    return found
