"""Strips the particles and case endings that some scripts write onto a name.

In Korean, `서울에서` is `in Seoul`. Nothing here knows a word's real stem: each function
yields every possible one, and the catalog decides.
"""

from collections.abc import Iterator
from itertools import product

from seqserve.catalog.words import Word, split_words

# Latin, Greek and Cyrillic come before this code point, and every script with particles after it.
FIRST_AFTER_CYRILLIC = "\u0530"

_KOREAN_PARTICLES = """이 가 은 는 을 를 의 에 에서 에게 에게서 한테 께 께서 로 으로
로서 으로서 로부터 으로부터 와 과 랑 이랑 하고 도 만 부터 까지 보다 처럼 조차 마저 나 이나
라는 이라는 라고 이라고 다 이다 입니다 예요 이에요 였다 이었다 인 씨 님""".split()
_KOREAN_SECOND_PARTICLES = ["", *"는은도만의가"]
# Those of Bengali, Marathi, Gujarati, Tamil, Telugu, Kannada, Malayalam, Georgian and Armenian.
_CASE_ENDINGS = """র ের তে \u09af\u09bc \u09df কে ে ত चा ची चे च्या ला ने हून मध्ये માં નો ની નું ના ને થી
யில் வில் க்கு யின் வின் யை யிலிருந்து లో కి కు ని ను తో ದಲ್ಲಿ ನಲ್ಲಿ ಯಲ್ಲಿ ಗೆ ಕ್ಕೆ ದ ನ
യിൽ യുടെ യിലെ ში ის ს დან ზე ում ի ից ը ն""".split()
_SUFFIXES = {*map("".join, product(_KOREAN_PARTICLES, _KOREAN_SECOND_PARTICLES)), *_CASE_ENDINGS}

# A word may start with one letter from each list of its language, in the order of the lists.
_ARABIC_CONJUNCTIONS = ["", *"وف"]
_ARABIC_PREPOSITIONS = ["", *"بلك"]
_HEBREW_CONJUNCTIONS = ["", "ו"]
_HEBREW_RELATIVES = ["", "ש"]
_HEBREW_PREPOSITIONS_AND_ARTICLE = ["", *"בלמכה"]
_PREFIXES = {
    *map("".join, product(_ARABIC_CONJUNCTIONS, _ARABIC_PREPOSITIONS)),
    *map(
        "".join, product(_HEBREW_CONJUNCTIONS, _HEBREW_RELATIVES, _HEBREW_PREPOSITIONS_AND_ARTICLE)
    ),
} - {""}
_LAM = "\N{ARABIC LETTER LAM}"
_ALEF = "\N{ARABIC LETTER ALEF}"

_MAX_SUFFIX_CHARS = 10
_MIN_CHARS_BEFORE_SUFFIX = 2
_MAX_PREFIX_CHARS = 3
_MIN_CHARS_AFTER_PREFIX = 3


def strip_suffixes(text: str, word: Word) -> Iterator[Word]:
    """Yield the word without each suffix that it could have, the shortest suffix first."""
    earliest_cut = max(word.start + _MIN_CHARS_BEFORE_SUFFIX, word.end - _MAX_SUFFIX_CHARS)
    for cut in reversed(range(earliest_cut, word.end)):
        if text[cut : word.end] in _SUFFIXES:
            yield word._replace(end=cut, plain=split_words(text[word.start : cut])[0].plain)


def strip_prefixes(text: str, word: Word) -> Iterator[Word]:
    """Yield the word without each prefix that it could have, the shortest prefix first."""
    latest_cut = min(word.start + _MAX_PREFIX_CHARS, word.end - _MIN_CHARS_AFTER_PREFIX)
    for cut in range(word.start + 1, latest_cut + 1):
        if text[word.start : cut] in _PREFIXES and (rest := split_words(text[cut : word.end])):
            stem = rest[0].plain
            yield word._replace(start=cut, plain=stem)
            # The Arabic article is alef and lam, and it loses its alef after the preposition lam.
            if text.startswith(_LAM + _LAM, cut - 1):
                yield word._replace(start=cut, plain=_ALEF + stem)
