"""Tokenizes HTML with the standard library's parser, and gives each token its offset."""

from html.parser import HTMLParser
from itertools import accumulate
from typing import NamedTuple

import regex

VOID = frozenset("area base br col embed hr img input link meta param source track wbr".split())
ATTRIBUTE = regex.compile(
    r"""(?P<name>[^\s/>=]++)"""
    r"""(?:\s*+=\s*+(?:"(?P<quoted>[^"]*)"|'(?P<quoted>[^']*)'|(?P<bare>[^\s>]+)))?"""
)


class HtmlToken(NamedTuple):
    """A token, which ends where the next one starts."""

    start: int
    kind: str  # text, start, end, empty, comment or unfinished
    name: str = ""
    attributes: dict[str, str | None] = {}  # noqa: RUF012, as it is never changed


class HtmlTokenizer(HTMLParser):
    """Collects tokens with their offsets, where the base class only knows lines and columns."""

    def __init__(self, text: str, text_start: int) -> None:
        super().__init__()
        self.tokens: list[HtmlToken] = []
        line_lengths = (len(line) + 1 for line in text.split("\n"))
        self._line_starts = list(accumulate(line_lengths, initial=text_start))

    @property
    def position(self) -> int:
        """The offset in the source that it has reached."""
        line, column = self.getpos()
        return self._line_starts[line - 1] + column

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        kind = "empty" if tag in VOID else "start"
        self.tokens.append(HtmlToken(self.position, kind, tag, dict(attrs)))

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.tokens.append(HtmlToken(self.position, "empty", tag, dict(attrs)))

    def handle_endtag(self, tag: str) -> None:
        self.tokens.append(HtmlToken(self.position, "end", tag))

    def handle_data(self, data: str) -> None:
        self.tokens.append(HtmlToken(self.position, "text"))

    def handle_comment(self, data: str) -> None:
        self.tokens.append(HtmlToken(self.position, "comment"))

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]
