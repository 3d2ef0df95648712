"""Compiles and matches a caller's `protect_patterns` in a helper, as they can cost anything."""

from collections.abc import Sequence
from typing import Any

import regex

from seqserve.request.errors import invalid
from seqserve.request.helper_calls import HelperLimitError, call_helper
from seqserve.text.offsets import Span
from seqserve.text.patterns import PATTERN_SECONDS, TOO_SLOW, PatternError, compile_pattern
from seqserve.workers.helpers import Helper, HelperSpec

PATTERN_HELPER = HelperSpec(
    name="patterns",
    factory="seqserve.translation.segment.patterns:PatternMatcher",
    workers=4,
    cpu_seconds=5 * PATTERN_SECONDS,
    memory_bytes=512 << 20,
)
_FIELD = "parameters.protect_patterns"


async def find_matches(
    helper: Helper, patterns: Sequence[str], texts: list[str]
) -> dict[str, list[Span]]:
    """Return the spans that the patterns match in each text. Raises RequestError for a bad one."""
    try:
        reply = await call_helper(helper, "match", patterns=list(patterns), texts=texts)
    except HelperLimitError:
        raise invalid(_FIELD, TOO_SLOW) from None
    if "problem" in reply:
        raise invalid(reply["field"], reply["problem"])
    return dict(zip(texts, reply["matches"], strict=True))


class PatternMatcher:
    """The calls of the helper for patterns."""

    def match(self, patterns: list[str], texts: list[str]) -> dict[str, Any]:
        """Return the `matches` in each text, or the `problem` and the `field` that has it."""
        compiled = []
        for number, pattern in enumerate(patterns):
            try:
                compiled.append(compile_pattern(pattern))
            except PatternError as error:
                return {"field": f"{_FIELD}.{number}", "problem": str(error)}
        try:
            return {"matches": [_spans(compiled, text) for text in texts]}
        except TimeoutError:
            return {"field": _FIELD, "problem": TOO_SLOW}


def _spans(patterns: list["regex.Pattern[str]"], text: str) -> list[Span]:
    matches = (
        match for pattern in patterns for match in pattern.finditer(text, timeout=PATTERN_SECONDS)
    )
    return sorted({match.span() for match in matches if match[0].strip()})
