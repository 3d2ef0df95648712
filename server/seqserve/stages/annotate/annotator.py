"""What an annotator is, and the checks on what it returns."""

from __future__ import annotations

import math
import operator
from typing import Any, Protocol, Sequence, runtime_checkable

from seqserve.contract.mention import Mention

_MAX_PROBABILITY = 1.001  # it allows for rounding


class Annotator(Protocol):
    """Finds mentions. An operator's own annotator implements this too."""

    def annotate(self, texts: list[str]) -> Sequence[Sequence[Mention]]:
        """Return the mentions of each text."""


@runtime_checkable
class SuspiciousAnnotator(Protocol):
    """A built-in annotator that can also say what may be a name, where a miss costs more."""

    def annotate_with_suspects(
        self, texts: list[str], wanted: list[bool]
    ) -> tuple[list[list[Mention]], list[list[Mention]]]:
        """Return the mentions of each text, and the suspects of those that `wanted` marks."""


def checked_mentions(annotator: Annotator, texts: list[str]) -> list[list[Mention]]:
    """Return each text's mentions. Raises ValueError or FloatingPointError for a bad one."""
    mentions_by_text = annotator.annotate(texts)
    if len(mentions_by_text) != len(texts):
        raise ValueError("annotate() must return one list for each text")
    return [
        [_validate(mention, text) for mention in mentions]
        for text, mentions in zip(texts, mentions_by_text)
    ]


def _validate(mention: Any, text: str) -> Mention:
    """Check a mention, and copy it in plain types: a custom annotator may have used NumPy's."""
    start, end = operator.index(mention.start), operator.index(mention.end)
    if not 0 <= start < end <= len(text):
        raise ValueError("a mention lies outside its text")
    types = [mention.types] if isinstance(mention.types, str) else mention.types
    probability = float(mention.probability)
    if math.isnan(probability):
        raise FloatingPointError("a mention's probability is NaN")
    if not 0 <= probability <= _MAX_PROBABILITY:
        raise ValueError("a mention's probability is not between 0 and 1")
    return Mention(
        start,
        end,
        id=None if mention.id is None else _valid_text(mention.id),
        title=None if mention.title is None else _valid_text(mention.title),
        types=tuple(map(_valid_text, types)),
        probability=probability,
    )


def _valid_text(value: object) -> str:
    """Return the value as a string with no lone surrogates."""
    return str(value).encode(errors="replace").decode()
