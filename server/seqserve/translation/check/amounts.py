"""Keeps the value of each amount. A model may write 1,250.50 as 1,250,50, which is no number."""

from functools import lru_cache

import regex

from seqserve.translation.segment.edits import Edit, apply_edits

# Digits with separators between them. A space separates only groups of three.
_AMOUNT = regex.compile(r"\d+(?:[.,'’]\d+|[ \u00a0\u202f]\d{3}(?!\d))++")
_SEPARATOR = regex.compile(r"\D")
_GROUPED = regex.compile(r"\d+|\d{1,3}(?:(?:\D\d{2})*|(?:\D\d{3})*)\D\d{3}")  # India's way too


def restore_amounts(source: str, answer: str, source_language: str, target_language: str) -> str:
    """Return the answer, with the source's spelling of any amount whose value it has changed."""
    spellings: dict[str, list[str]] = {}
    for amount in _AMOUNT.findall(source):
        spellings.setdefault(_SEPARATOR.sub("", amount), []).append(amount)
    edits = []
    for match in _AMOUNT.finditer(answer) if spellings else ():
        originals = spellings.get(_SEPARATOR.sub("", match[0]), [])
        if originals and match[0] not in originals:
            value = _value(match[0], target_language)
            if not value or all(value != _value(amount, source_language) for amount in originals):
                edits.append(Edit(match.start(), match.end(), originals[0]))
    return apply_edits(answer, edits)


def _value(amount: str, language: str) -> tuple[str, str] | None:
    """Return the digits before and after the decimal sign, or None if it is no number there."""
    whole, _, fraction = amount.partition(_decimal_sign(language))
    if not _GROUPED.fullmatch(whole) or _SEPARATOR.search(fraction):
        return None
    return _SEPARATOR.sub("", whole), fraction


@lru_cache(256)
def _decimal_sign(language: str) -> str:
    from babel import UnknownLocaleError
    from babel.numbers import get_decimal_symbol

    try:
        return get_decimal_symbol(language.replace("-", "_"))
    except (UnknownLocaleError, ValueError):  # CLDR's own default
        return "."
