"""Tells the line breaks that separate names, as in a list, from those that only wrap a line.

Both functions return a text of the same length, so offsets in it are offsets in the original.
"""

import re
from itertools import accumulate

_MAX_LIST_ITEM_WORDS = 5
_LIST_MARKER = re.compile(r"(?:[-*•·–]|\d{1,3}[.)])\s")
# A line that has one of these words is prose, and not an item of a list of names.
_PROSE_WORDS = frozenset(
    "a an are as at by for from has have i in is it my on that to was we were will with".split()
)
# A run of tabs and line breaks. It is a group, so that `split` returns it.
_BREAK = re.compile(r"([^\S ][\t\r\n]*(?<=[\t\r\n]))")


def unwrap_lines(text: str) -> str:
    """Return the text with spaces in place of the line breaks that a name may run over."""
    lines = text.splitlines(keepends=True)
    if len(lines) < 2:
        return text
    padded = ["", *map(str.strip, lines), "", ""]  # so that every line has neighbours
    unwrapped = []
    for number, line in enumerate(lines):
        previous, current, following, after_following = padded[number : number + 4]
        if _is_wrapped(previous, current, following, after_following):
            unwrapped.append(line.rstrip("\r\n").ljust(len(line)))
        else:
            unwrapped.append(line)
    return "".join(unwrapped)


def mark_breaks_with_commas(text: str) -> tuple[str, set[int]]:
    """Prepare a text for a tagger, whose tokenizer sees no line break or tab.

    Returns the unwrapped text, with a comma in place of each remaining break that follows a word,
    and the offsets of all those breaks.
    """
    parts = _BREAK.split(unwrap_lines(text))  # the odd ones are the breaks
    starts = [0, *accumulate(map(len, parts))]
    break_offsets = set()
    for number in range(1, len(parts), 2):
        break_offsets.add(starts[number])
        follows_word = parts[number - 1].rstrip()[-1:].isalnum()
        if follows_word:
            parts[number] = ",".ljust(len(parts[number]))
    return "".join(parts), break_offsets


def _is_wrapped(previous: str, line: str, following: str, after_following: str) -> bool:
    """Return whether `line` runs on into `following`. The lines around them are more evidence."""
    if not line or not following or line[-1] in ":!?" or _LIST_MARKER.match(following):
        return False
    if not _is_list_item(line):
        return True
    if _is_list_item(previous):
        return False
    has_several_words = " " in line
    if not _is_list_item(following):
        # A wrapped line would be about as full as the next.
        is_heading = has_several_words and 2 * len(line) < len(following)
        return not is_heading
    # Two short lines are one wrapped name, as in `New\nYork`, unless more says that it is a list.
    is_list = previous.endswith(":") or _is_list_item(after_following) or has_several_words
    return not is_list


def _is_list_item(line: str) -> bool:
    words = line.split(maxsplit=_MAX_LIST_ITEM_WORDS)
    return (
        0 < len(words) <= _MAX_LIST_ITEM_WORDS
        and _PROSE_WORDS.isdisjoint(words)
        and line[-1] not in ".!?"
    )
