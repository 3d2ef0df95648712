"""Compiles a caller's regular expression, within limits. Only a helper's worker may run one."""

import functools
import math
import re

import regex

MAX_PATTERN_CHARS = 500
MAX_PATTERN_REPEATS = 10_000
PATTERN_SECONDS = 1.0  # that one pattern may take on one text
TOO_SLOW = f"has one that takes over {PATTERN_SECONDS:g} s on this text. Simplify it"


class PatternError(ValueError):
    """A pattern cannot be used. The message says why, and follows the pattern's name."""


@functools.lru_cache(64)
def compile_pattern(pattern: str) -> "regex.Pattern[str]":
    """Return the compiled pattern. Raises PatternError."""
    # The library unrolls a counted repeat, so nested ones could take gigabytes.
    counts = re.findall(r"\{\s*(\d+)", pattern[:MAX_PATTERN_CHARS])
    repeats = math.prod(max(1, int(count)) for count in counts)
    if len(pattern) > MAX_PATTERN_CHARS or repeats > MAX_PATTERN_REPEATS:
        raise PatternError(
            f"is over {MAX_PATTERN_CHARS} characters, or repeats over {MAX_PATTERN_REPEATS} times"
        )
    try:
        return regex.compile(pattern, cache_pattern=False)
    except (regex.error, RecursionError, OverflowError) as error:
        raise PatternError(f"is not a regular expression: {error}") from None
