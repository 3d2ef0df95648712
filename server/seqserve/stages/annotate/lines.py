"""Which line breaks part two names, as a list's do, and which only wrap a line."""

import re
from itertools import accumulate

_MARKER = re.compile(r"(?:[-*•·–]|\d{1,3}[.)])\s")
_OF_PROSE = frozenset(
    "a an are as at by for from has have i in is it my on that to was we were will with".split()
)
ITEM_WORDS = 5


def unwrapped(text: str) -> str:
    """Of the same length, with spaces for the line breaks that a name may run over."""
    lines = text.splitlines(keepends=True)
    if len(lines) < 2:
        return text
    bodies = ["", *map(str.strip, lines), "", ""]
    parts = []
    for number, line in enumerate(lines):
        body = line.rstrip("\r\n")
        parts.append(body.ljust(len(line)) if _wraps(*bodies[number : number + 4]) else line)
    return "".join(parts)


def separated(text: str) -> tuple[str, set[int]]:
    """For a tagger, which sees no line break or tab. It has commas for them, at these offsets."""
    parts = re.split(r"([^\S ][\t\r\n]*(?<=[\t\r\n]))", unwrapped(text))
    starts, commas = [0, *accumulate(map(len, parts))], set()
    for number in range(1, len(parts), 2):
        commas.add(starts[number])
        if parts[number - 1].rstrip()[-1:].isalnum():
            parts[number] = ",".ljust(len(parts[number]))
    return "".join(parts), commas


def _wraps(before: str, line: str, following: str, after: str) -> bool:
    if not line or not following or line[-1] in ":!?" or _MARKER.match(following):
        return False
    if not _is_item(line):
        return True
    has_words = " " in line
    if not _is_item(following):  # a heading, or a list's end. A wrapped line would be fuller.
        return not (_is_item(before) or (has_words and 2 * len(line) < len(following)))
    return not (_is_item(before) or before.endswith(":") or _is_item(after) or has_words)


def _is_item(line: str) -> bool:
    words = line.split(None, ITEM_WORDS)
    return 0 < len(words) <= ITEM_WORDS and _OF_PROSE.isdisjoint(words) and line[-1] not in ".!?"
