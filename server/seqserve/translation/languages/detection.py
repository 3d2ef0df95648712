"""Detects the language of a text, with CLD2."""

import re
from functools import cache, lru_cache
from typing import NamedTuple

import pycld2
import regex

from seqserve.text.languages import LanguageTag, parse_tag, tag_of

AUTO = "auto"  # as a source language, it asks for detection
SAMPLE_CHARS = 2000
MIN_SURE_PERCENT = 80
_MARKUP_SAMPLE_CHARS = 20_000
_MARKUP = re.compile(r"<[^<>]{0,2000}>|&#?\w{1,30};")
_NOT_TEXT = regex.compile(r"[\p{C}\ufffd]")  # CLD2 refuses some of these characters
_MIXED_SCRIPTS = {
    "Hans": ["Han"],
    "Hant": ["Han"],
    "Jpan": ["Han", "Hiragana", "Katakana"],
    "Kore": ["Han", "Hangul"],
}
# CLD2 often takes one language of such a group for another.
_CONFUSABLE_GROUPS = [
    group.split("-")
    for group in """bho-hi-mai bs-hr-sr cs-sk da-nb-nn en-sco es-gl gl-pt
    id-ms rn-rw xh-zu yue-zh""".split()
]


class LanguageGuess(NamedTuple):
    """What CLD2 makes of a text."""

    language: str | None
    is_sure: bool
    confidence: int = 0  # the percentage of the text in that language, halved if it is unsure


def is_auto(source_language: str | None) -> bool:
    """Return whether a caller who gave this source language wants it detected."""
    return not source_language or source_language.lower() == AUTO


def without_markup(text: str) -> str:
    """Return the start of a caller's text, without the tags and references that would mislead."""
    return _MARKUP.sub(" ", text[:_MARKUP_SAMPLE_CHARS])[:SAMPLE_CHARS]


def guess_language(text: str) -> LanguageGuess:
    """Return the language of a text, as a `LanguageTag.code`."""
    sample = _NOT_TEXT.sub(" ", text[:SAMPLE_CHARS])
    is_reliable, _, ((_, code, percent, _), *_) = pycld2.detect(sample, isPlainText=True)
    if is_reliable and percent >= MIN_SURE_PERCENT and (sure := _language_of(code)):
        return LanguageGuess(_with_script(sure, sample), True, percent)
    language, percent = next(iter(best_efforts(text).items()), (None, 0))
    return LanguageGuess(language, False, percent // 2)


def best_efforts(text: str) -> dict[str, int]:
    """Return up to three guesses, the best first, each with its percentage of the text."""
    sample = _NOT_TEXT.sub(" ", text[:SAMPLE_CHARS])
    _, _, guesses = pycld2.detect(sample, isPlainText=True, bestEffort=True)
    languages = ((_language_of(code), percent) for _, code, percent, _ in guesses)
    return {_with_script(code, sample): percent for code, percent in languages if code}


def is_written_in(text: str, language: LanguageTag) -> bool:
    """Return whether at least half of a text's letters are of the language's script."""
    return 2 * len(_letters_of(language.usual_script).findall(text)) >= sum(map(str.isalpha, text))


@lru_cache(1024)
def can_detect(language: str) -> bool:
    """Return whether CLD2 knows this language, or one that it would take this one for."""
    return any(are_confusable(language, known) for known in _detectable_languages())


def are_confusable(first: str, second: str) -> bool:
    """Return whether these are the same language, or two that detection cannot tell apart."""
    first, second = tag_of(first).base, tag_of(second).base
    return first == second or any(
        first in group and second in group for group in _CONFUSABLE_GROUPS
    )


def _with_script(code: str, text: str) -> str:
    """CLD2 has one code for Serbian or Uzbek, in either of their scripts."""
    if is_written_in(text, tag_of(code)):
        return code
    tags = (tag_of(code)._replace(script=script) for script in ("Latn", "Cyrl", "Arab"))
    return next((tag.code for tag in tags if is_written_in(text, tag)), code)


@cache
def _letters_of(script: str | None) -> "regex.Pattern[str]":
    scripts = _MIXED_SCRIPTS.get(script or "", [script or "Latn"])
    return regex.compile("|".join(rf"\p{{Script={name}}}" for name in scripts))


@cache
def _language_of(cld2_code: str) -> str | None:
    tag = parse_tag(cld2_code) if cld2_code != "un" else None  # "un" is CLD2's unknown
    return tag.code if tag else None


@cache
def _detectable_languages() -> set[str]:
    codes = (code for name, code in pycld2.LANGUAGES if name in pycld2.DETECTED_LANGUAGES)
    return {language for code in codes if (language := _language_of(code))}
