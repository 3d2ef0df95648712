"""Parses the choices in a message: ICU's plurals and selects, and Java's ChoiceFormat."""

import re
from typing import NamedTuple

from seqserve.translation.markup.builder import MarkupError

CHOICE_START = r"\{\s*+[\w.]{1,80}+\s*+,\s*+(?:plural|selectordinal|select|choice)\s*+,"
_HEAD = re.compile(r"\{\s*(?P<argument>[\w.]+)\s*,\s*(?P<kind>\w+)\s*,(?:\s*offset:\s*\d+)?")
_BRANCH_START = re.compile(r"(?P<space>\s*+)(?P<key>=?[\w.-]++)(?P<opening>\s*+\{)")
_CHOICE_END = re.compile(r"\s*+\}")
_JAVA_BRANCH_START = re.compile(r"(?P<space>)(?P<key>\s*+-?[\d.∞]++\s*+)(?P<opening>[#<≤])")
# A brace between apostrophes is text, and so is a doubled apostrophe.
_DELIMITER = re.compile(r"''|'[{}][^'\s]{0,80}'|[{}|]")


class Branch(NamedTuple):
    """One alternative of a choice, such as ` one {# file}`."""

    space: str  # that comes before its key
    key: str
    opening: str  # between its key and its text
    start: int  # of its text
    end: int
    closing: str


class Choice(NamedTuple):
    """A whole choice, which is its head, its branches and its tail."""

    argument: str
    kind: str  # plural, selectordinal, select or choice
    head: str
    branches: list[Branch]
    tail: str
    end: int


def parse_choice(text: str, start: int) -> Choice:
    """Parse the choice at `start`, where CHOICE_START matches. Raises MarkupError."""
    head = _HEAD.match(text, start)
    assert head is not None
    kind, position = head["kind"], head.end()
    is_java = kind == "choice"
    branches = []
    while match := (_JAVA_BRANCH_START if is_java else _BRANCH_START).match(text, position):
        end = _branch_end(text, match.end(), "|}" if is_java else "}")
        closing = "" if is_java and text.startswith("}", end) else text[end : end + 1]
        branches.append(
            Branch(match["space"], match["key"], match["opening"], match.end(), end, closing)
        )
        position = end + len(closing)
    tail = _CHOICE_END.match(text, position)
    if not tail or not branches:
        problem = f"the {kind} of {head['argument']} lacks a brace or a branch"
        raise MarkupError(problem, text.count("\n", 0, start) + 1)
    return Choice(head["argument"], kind, head[0], branches, tail[0], tail.end())


def _branch_end(text: str, start: int, enders: str) -> int:
    depth = 0
    for delimiter in _DELIMITER.finditer(text, start):
        if depth == 0 and delimiter[0] in enders:
            return delimiter.start()
        depth += {"{": 1, "}": -1}.get(delimiter[0], 0)
    return len(text)
