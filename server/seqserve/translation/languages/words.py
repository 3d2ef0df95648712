"""Says how common a word is in a language, by wordfreq's lists of some 40 languages.

A frequency is on the Zipf scale, where 3 is once in a million words and 6 once in a thousand.
"""

import unicodedata
from functools import lru_cache

UNLISTED = 2.0  # for a word that is rarer than the lists go, which is 3
FUNCTION_WORD = 6.15  # from which a word is one of the few score commonest, and no name or noun
_LIST_NAMES = {"bs": "sh", "hr": "sh", "sr-Latn": "sh", "zh-Hant": "zh"}


def has_word_list(language: str | None) -> bool:
    """Return whether the frequencies of this language's words are known."""
    return bool(language and _word_list(language))


def frequency(word: str, language: str) -> float:
    """Return a word's frequency, whatever its letter case."""
    key = unicodedata.normalize("NFC", word.replace("’", "'")).casefold()
    return _word_list(language).get(key, UNLISTED)


@lru_cache(12)  # each takes about 4 MiB
def _word_list(language: str) -> dict[str, float]:
    import wordfreq

    path = wordfreq.available_languages("small").get(_LIST_NAMES.get(language, language))
    words_by_rarity = wordfreq.read_cBpack(path) if path else []  # in hundredths of the scale
    frequencies: dict[str, float] = {}
    for rarity, words in enumerate(words_by_rarity):
        frequencies |= dict.fromkeys(words, 9 - rarity / 100)
    return frequencies
