"""Placeholders: short words, such as X1, that the model reads in place of protected spans.

A model copies a placeholder into its answer as it would a name, and the protected span is then put
back where the placeholder landed.
"""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import regex

from seqserve.text.offsets import Span

# Models differ in which of these they copy best. A model's profile ranks them.
PLACEHOLDER_FORMATS = ("X{}", "[X{}X]", "ZQ{}", "[{}]", "Q{}Z")
# These stand for counts. They are plural in most languages, and are seldom spelt out.
_NUMBERS = [str(n) for n in (*range(25, 100, 10), *range(27, 100, 10), *range(28, 100, 10))]


class Placeholder(NamedTuple):
    """Stands for one protected span of the source, or for several that follow one another."""

    text: str  # what the model reads
    start: int
    end: int
    is_tag: bool
    # Whether the span touches the word on that side, so that a space there must be taken out again.
    joins_left: bool
    joins_right: bool


def unused_names(placeholder_format: str, text: str) -> Iterator[str]:
    """Yield placeholders of this format, leaving out any that `text` happens to contain."""
    for number in count(1):
        name = placeholder_format.format(number)
        if not _pattern_for(name).search(text):
            yield name


def unused_numbers(text: str) -> Iterator[str]:
    """Yield numbers that can stand for a count, leaving out any that `text` contains."""
    return (number for number in _NUMBERS if number not in text)


def locate_placeholders(
    placeholders: Sequence[Placeholder], model_text: str, answer: str
) -> list[Span] | None:
    """Return where each placeholder of `model_text` is in the model's answer.

    Returns None if the model lost one, repeated one or made one up.
    """
    spans = []
    for placeholder in placeholders:
        matches = list(_pattern_for(placeholder.text).finditer(answer))
        if len(matches) != 1:
            return None
        spans.append(matches[0].span())
    if _has_invented_placeholder(placeholders, model_text, answer):
        return None
    # Tags take their places in the source's order, so that they still nest.
    tag_indices = [index for index, placeholder in enumerate(placeholders) if placeholder.is_tag]
    tag_spans = sorted(spans[index] for index in tag_indices)
    for index, span in zip(tag_indices, tag_spans, strict=True):
        spans[index] = span
    return spans


def _has_invented_placeholder(
    placeholders: Sequence[Placeholder], model_text: str, answer: str
) -> bool:
    names = [placeholder.text for placeholder in placeholders if not placeholder.text.isdigit()]
    if not names:
        return False
    any_number = regex.sub(r"\d+", r"\\d+", regex.escape(names[0]))
    return len(regex.findall(any_number, answer)) > len(regex.findall(any_number, model_text))


def _pattern_for(name: str) -> "regex.Pattern[str]":
    """Match a placeholder, even if the model has changed its case or put spaces in it."""
    if name.isdigit():
        return regex.compile(rf"(?<![\dA-Za-z]|\d[.,]){name}(?![.,]?\d)")
    body = " ?".join(map(regex.escape, regex.findall(r"\d+|.", name)))
    if name[0].isalpha():
        return regex.compile(rf"(?i)(?<![A-Za-z]){body}(?!\d)")
    return regex.compile(f"(?i){body}")
