"""Detects the language of a text, with CLD2."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import pycld2
import regex

from seqserve.text.languages import parse_tag

AUTO = "auto"  # as a source language, it asks for detection
SAMPLE_CHARS = 2000
MIN_SURE_PERCENT = 80
_MARKUP_SAMPLE_CHARS = 20_000
_MARKUP = re.compile(r"<[^<>]{0,2000}>|&#?\w{1,30};")
_NOT_TEXT = regex.compile(r"[\p{C}\ufffd]")  # CLD2 refuses some of these characters
# CLD2 often takes one language of such a group for another.
_CONFUSABLE_GROUPS = [
    group.split("-")
    for group in """bho-hi-mai bs-hr-sr cs-sk da-nb-nn-no en-sco es-gl gl-pt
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


def detect_source(text: str, likely: Sequence[str]) -> str:
    """Return the language to translate a caller's text from.

    If one of the `likely` languages is easily confused with the one detected, it is returned
    instead. With no clue at all, the text is taken to be English.
    """
    language = guess_without_markup(text, likely).language or "en"
    if language in likely:
        return language
    return next((similar for similar in likely if are_confusable(language, similar)), language)


def guess_without_markup(text: str, likely: Sequence[str] = ()) -> LanguageGuess:
    """Return `guess_language` of a caller's text, whose tags and references would mislead it."""
    return guess_language(_MARKUP.sub(" ", text[:_MARKUP_SAMPLE_CHARS]), likely)


def guess_language(text: str, likely: Sequence[str] = ()) -> LanguageGuess:
    """Return the language of a text. One too short to be sure of gets one of the `likely` ones."""
    sample = _NOT_TEXT.sub(" ", text[:SAMPLE_CHARS])
    is_reliable, _, ((_, code, percent, _), *_) = pycld2.detect(sample, isPlainText=True)
    if is_reliable and percent >= MIN_SURE_PERCENT and (sure := _language_of(code)):
        return LanguageGuess(sure, True, percent)
    _, _, guesses = pycld2.detect(sample, isPlainText=True, bestEffort=True)
    percents = {guess: percent for _, code, percent, _ in guesses if (guess := _language_of(code))}
    likely_and_guessed = [
        candidate for guess in percents for candidate in likely if are_confusable(guess, candidate)
    ]
    language = next(iter([*likely_and_guessed, *likely, *percents]), None)
    return LanguageGuess(language, False, percents.get(language or "", 0) // 2)


def can_detect(language: str) -> bool:
    """Return whether CLD2 knows this language, or one that it would take this one for."""
    return any(are_confusable(language, known) for known in _detectable_languages())


def are_confusable(first: str, second: str) -> bool:
    """Return whether these are the same language, or two that detection cannot tell apart."""
    return first == second or any(
        first in group and second in group for group in _CONFUSABLE_GROUPS
    )


@cache
def _language_of(cld2_code: str) -> str | None:
    tag = parse_tag(cld2_code) if cld2_code != "un" else None  # "un" is CLD2's unknown
    return tag.language if tag else None


@cache
def _detectable_languages() -> set[str]:
    codes = (code for name, code in pycld2.LANGUAGES if name in pycld2.DETECTED_LANGUAGES)
    return {language for code in codes if (language := _language_of(code))}
