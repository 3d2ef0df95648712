"""Which language a text is in, by CLD2."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import pycld2
import regex

from seqserve.text.languages import parse_tag

SAMPLE_CHARS = 2000
_NOT_TEXT = regex.compile(r"[\p{C}\ufffd]")  # it refuses some of these
# It often takes one of these for another.
_KIN = [
    group.split("-")
    for group in """bho-hi-mai bs-hr-sr cs-sk da-nb-nn-no en-sco es-gl gl-pt
id-ms rn-rw xh-zu yue-zh""".split()
]


class Guess(NamedTuple):
    language: str | None
    is_sure: bool
    confidence: int = 0  # the percentage of the text in that language, halved if it is unsure


def identify(text: str, likely: Sequence[str] = ()) -> Guess:
    """A text that is too short to be sure of is taken to be in one of the `likely` languages."""
    sample = _NOT_TEXT.sub(" ", text[:SAMPLE_CHARS])
    is_sure, _, ((_, code, share, _), *_) = pycld2.detect(sample, isPlainText=True)
    if is_sure and share >= 80 and (language := _language(code)):
        return Guess(language, True, share)
    guesses = pycld2.detect(sample, isPlainText=True, bestEffort=True)[2]
    found = {language: share for _, code, share, _ in guesses if (language := _language(code))}
    fitting = [own for language in found for own in likely if are_kin(language, own)]
    language = next(iter([*fitting, *likely, *found]), None)
    return Guess(language, False, found.get(language or "", 0) // 2)


def can_identify(language: str) -> bool:
    return any(are_kin(language, known) for known in _known())


def are_kin(one: str, other: str) -> bool:
    return one == other or any(one in group and other in group for group in _KIN)


@cache
def _language(code: str) -> str | None:
    tag = parse_tag(code) if code != "un" else None
    return tag.language if tag else None


@cache
def _known() -> set[str]:
    codes = (code for name, code in pycld2.LANGUAGES if name in pycld2.DETECTED_LANGUAGES)
    return {language for code in codes if (language := _language(code))}
