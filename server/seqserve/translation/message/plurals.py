"""Works out the plural forms that a translation needs, by CLDR's rules, and a number for each.

A model inflects a noun for the number that it reads. So Russian's `one`, which also serves 21, is
translated from "21 files", and German's from "1 file".
"""

import re
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import NamedTuple

from babel import Locale, UnknownLocaleError

from seqserve.translation.message.tokens import Kind, MessageToken, find_tokens

CATEGORIES = ("zero", "one", "two", "few", "many", "other")
# Models copy the first of these most surely, since those are seldom spelt out.
SAMPLE_NUMBERS = (25, 27, 21, 22, 23, 1, 5, 3, 2, 0, 11, 100, 6, 4, 7, 8, 10, 20, 101, 102)
_ONE = re.compile(r"\b(?:[Oo]ne|1)\b")


class PluralForm(NamedTuple):
    """One form of a translation."""

    category: str
    source_category: str  # of the form that it is translated from
    plural_count: int | None  # a number that takes this form. Some forms are only for fractions.
    serves_several: bool  # other numbers take it too, so it must show which


def target_forms(
    present: Collection[str], source: str | None, target: str, is_ordinal: bool = False
) -> list[PluralForm]:
    """Return the forms for `target`, given the categories that are `present` in the source.

    A language that CLDR lacks keeps the source's. `zero` always stays, since several frameworks use
    it for 0 in any language.
    """
    source_rule, target_rule = _rule(source or "en", is_ordinal), _rule(target, is_ordinal)
    if not source_rule or not target_rule or "other" not in present:
        return [PluralForm(name, name, None, False) for name in CATEGORIES if name in present]
    forms = []
    for category in CATEGORIES:
        numbers = [
            number for number in SAMPLE_NUMBERS if target_rule.category_of(number) == category
        ]
        if category not in target_rule.categories:
            if category == "zero" and category in present:
                forms.append(PluralForm(category, category, 0, False))
            continue
        in_source = [source_rule.category_of(number) for number in numbers]
        if category not in present and set(in_source) == {category}:
            continue  # its author has left it out, for an `=1` or because it cannot occur
        source_category = in_source[0] if numbers and in_source[0] in present else "other"
        forms.append(PluralForm(category, source_category, [*numbers, None][0], len(numbers) > 1))
    return forms


def count_token(tokens: list[MessageToken], argument: str = "") -> MessageToken | None:
    """Return the placeholder that shows the count, in one form of a plural."""
    placeholders = [
        token
        for token in tokens
        if token.kind in (Kind.PRINTF, Kind.BRACES, Kind.RUBY, Kind.QT, Kind.DOLLAR, Kind.LARAVEL)
        or token.kind in (Kind.SYMFONY, Kind.NUMBER_SIGN)
        or token.text.endswith("/>")
    ]
    named = (token for token in placeholders if re.split(r"\W+", token.text)[1:2] == [argument])
    evident = (token for token in placeholders if token.looks_like_a_count)
    # Beside a named argument, a placeholder of another name is something else, such as a user.
    may_be_any = not argument or argument.startswith("VAR_")  # as Angular names them
    lone = placeholders[0] if len(placeholders) == 1 and may_be_any else None
    return (next(named, None) if argument else None) or next(evident, lone)


def showing_count(singular: str, plural: str) -> str:
    """Return "%d file" for "One file", for a language in which that form also serves 0."""
    count = count_token(list(find_tokens(plural)))
    if not count or count.text in singular:
        return singular
    return _ONE.sub(lambda _: count.text, singular, 1)


class _Rule(NamedTuple):
    category_of: Callable[[int], str]
    categories: frozenset[str]


@lru_cache(256)
def _rule(tag: str, is_ordinal: bool) -> _Rule | None:
    try:
        locale = Locale.parse("pt_PT" if tag == "pt-PT" else tag.split("-")[0])
    except (UnknownLocaleError, ValueError):
        return None
    rule = locale.ordinal_form if is_ordinal else locale.plural_form
    return _Rule(rule, frozenset({*rule.tags, "other"}))
