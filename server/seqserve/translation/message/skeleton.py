"""What a message must share with its translation: arguments, their order, tags and branches."""

import re
from collections import Counter
from typing import NamedTuple

from seqserve.translation.markup.builder import MarkupError
from seqserve.translation.message.patterns import MessageParser
from seqserve.translation.message.tokens import (
    NOT_PLACEHOLDERS,
    Kind,
    find_tokens,
    with_numbered_arguments,
)

_EMPTY_ELEMENT = re.compile(r"<([\w:.-]{1,60})(?:\s[^<>]{0,2000})?>\s{0,9}</\1>")
# These are kept as a matter of good translation. A program does not depend on them.
_NOT_ARGUMENTS = (
    *NOT_PLACEHOLDERS,
    *(Kind.ADDRESS, Kind.CHOICE, Kind.CODE, Kind.NUMBER_SIGN, Kind.OPTION, Kind.SEPARATOR),
)


class MessageSkeleton(NamedTuple):
    """A pattern without its words."""

    placeholders: Counter[str]
    positional: list[str]
    empty_elements: int


def skeleton_of(text: str, is_printf: bool) -> MessageSkeleton | None:
    """Return the skeleton of a pattern or of one of its sentences, or None if it is broken."""
    try:
        tokens = list(find_tokens(text, is_printf))
    except MarkupError:
        return None
    return MessageSkeleton(
        # A model may move a word such as -v or :x next to a mark that hides it, and harm nothing.
        Counter(
            token.text for token in tokens if token.kind not in (*NOT_PLACEHOLDERS, Kind.OPTION)
        ),
        [token.text for token in tokens if token.is_positional],
        len(_EMPTY_ELEMENT.findall(text)),
    )


def arguments_of(message: str, is_printf: bool = False) -> set[str]:
    """Return the arguments and tags in all of a message's branches. Raises MarkupError.

    This is for judging a person's translation, which may repeat an argument or number them all.
    """
    arguments = set()
    for pattern in MessageParser(is_printf=is_printf).parse(message).walk():
        for token in find_tokens(with_numbered_arguments(pattern.text), is_printf):
            if token.kind is Kind.CHOICE:
                arguments.add(re.split(r"[\s,]+", token.text[1:].lstrip())[0].join("{}"))
            elif token.kind is Kind.TAG:
                arguments.add(f"<{'/' * token.text.startswith('</')}{token.tag_name}>")
            elif token.kind not in _NOT_ARGUMENTS:
                arguments.add(token.text.replace(" ", "").replace("%1$", "%").strip("'"))
    return arguments
