"""A translator's own errors, as far as a check can see them."""

import unicodedata
from collections.abc import Iterator

import regex

from seqserve.text.languages import LanguageTag
from seqserve.translation.identify import are_kin, can_identify, identify

SHORTEST_SHARE = 0.5  # of the source's length
MIN_CHARS = 25  # for a length or a language to say anything
MIN_WORDS = 4  # other than names, for a language
SPELT_OUT = 12  # a number up to this may become a word

_NUMBER = regex.compile(r"\d+(?:(?:[.,:'’]|[ \u00a0\u202f](?=\d{3}\b))\d+)*+")
_CLOCK = regex.compile(r"(?<=\d)\s?[ap]\.?m\b", regex.IGNORECASE)
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]|\w+")
_DENSE = regex.compile(r"[\p{Han}\p{Hangul}\p{Hiragana}\p{Katakana}]")  # a syllable or a word each
_NAME = regex.compile(r"(?<=\w\W+)\p{Lu}\w*|\A\p{Lu}\w*(?= \p{Lu})")


def problems(
    source: str, answer: str, source_language: str | None, target_language: str | None
) -> Iterator[tuple[str, str]]:
    """Each warning's code and message, for one sentence."""
    if _length(answer) < (SHORTEST_SHARE * _length(source) if len(source) >= MIN_CHARS else 1):
        yield (
            "too_short",
            "The translation is much shorter than its source, so some may be missing.",
        )
    if _longest_repeat(answer) >= max(3, _longest_repeat(source) + 2):
        yield "repeats", "The translation repeats itself."
    if lost := _lost_numbers(source, answer):
        yield "numbers_differ", f"The translation lacks the number {lost[0][:40]}."
    if found := _other_language(source, answer, source_language, target_language):
        wanted = LanguageTag(target_language or "").name
        yield (
            "wrong_language",
            f"The translation seems to be in {LanguageTag(found).name}, not {wanted}.",
        )


def _length(text: str) -> int:
    return len(text.strip()) + 2 * len(_DENSE.findall(text))


def _longest_repeat(text: str) -> int:
    """How many times in a row any phrase of up to eight words stands. A lone word counts less."""
    words, most = _WORD.findall(text.casefold()), 0
    for size in range(1, 9) if len(set(words)) < len(words) - 2 else ():
        run = 0
        for word, later in zip(words, words[size:], strict=False):
            run = run + 1 if word == later else 0
            most = max(most, run // size + (size > 1))
    return most


def _lost_numbers(source: str, answer: str) -> list[str]:
    def digits(number: str) -> list[str]:
        """Its groups, in any script."""
        groups = regex.findall(r"\d+", number)
        return ["".join(str(unicodedata.decimal(digit)) for digit in one) for one in groups]

    def values(number: str) -> set[str]:
        return {one.lstrip("0") for one in ("".join(digits(number)), *digits(number))}

    asked = [one[0] for one in _NUMBER.finditer(source) if not _CLOCK.match(source, one.end())]
    if not asked or _DENSE.search(source + answer):  # they count in ten thousands
        return []
    given = {value for number in _NUMBER.findall(answer) for value in values(number)} | {""}
    is_changed = bool(
        given - {value for one in _NUMBER.findall(source) for value in values(one)} - {""}
    )
    is_changed &= not _CLOCK.search(source)
    lost = []
    for number in asked:
        whole, groups = "".join(digits(number)).lstrip("0"), digits(number)
        is_kept = whole in given or all(group.lstrip("0") in given for group in groups)
        if not is_kept and (is_changed or len(whole) > 2 or int(whole) > SPELT_OUT):
            lost.append(number)
    return lost


def _other_language(source: str, answer: str, origin: str | None, target: str | None) -> str | None:
    if not target or not can_identify(target) or len(answer) < MIN_CHARS // 2:
        return None
    found, is_sure, _ = identify(answer)
    if not found or not is_sure or are_kin(found, target):
        return None
    # Names are in the source's language by right.
    names = set(_NAME.findall(source))
    rest = _NAME.sub(lambda name: "" if name[0] in names else name[0], answer)
    if len(_WORD.findall(rest)) < MIN_WORDS:
        return None
    is_suspect = found in (origin, "en") or len(rest) >= 3 * MIN_CHARS
    return found if is_suspect and identify(rest)[:2] == (found, True) else None
