"""Reads HTML, as leniently as a browser does, with the standard library's tokenizer."""

from collections import Counter
from html.parser import HTMLParser
from itertools import accumulate
from typing import NamedTuple

import regex

from seqserve.translation.markup.builder import (
    ESCAPE_BARE_ATTRIBUTE,
    ESCAPE_QUOTED_ATTRIBUTE,
    ESCAPE_TEXT,
    ROLES,
    ElementRules,
    MarkupBuilder,
)
from seqserve.translation.segment.protect import BLOCK_TAGS

INLINE_ELEMENTS = frozenset(
    """a abbr acronym b bdi bdo big cite code data del dfn em font i img input ins kbd mark math
    nobr output q ruby s samp small span strike strong sub sup svg time tt u var wbr""".split()
)
_VOID = frozenset("area base br col embed hr img input link meta param source track wbr".split())
_NEVER_TRANSLATED = frozenset("code kbd math pre samp script style svg textarea var".split())
# These need no end tag, since the next element of the same name ends them.
_ENDED_BY_SIBLING = frozenset("dd dt li option p td th tr".split())
_TEXT_ATTRIBUTES = frozenset("alt aria-description aria-label label placeholder title".split())
_META_WITH_TEXT = regex.compile(r"(?:og:|twitter:)?(?:description|title)", regex.I)
_ATTRIBUTE = regex.compile(
    r"""(?P<name>[^\s/>=]++)"""
    r"""(?:\s*+=\s*+(?:"(?P<quoted>[^"]*)"|'(?P<quoted>[^']*)'|(?P<bare>[^\s>]+)))?"""
)
_SENTENCE_GOES_ON = regex.compile(r"\s*\p{Ll}")
_UNFINISHED_TAG = regex.compile(r"<[A-Za-z/!?]")


class _HtmlToken(NamedTuple):
    """A token, which ends where the next one starts."""

    start: int
    kind: str  # text, start, end, empty, comment or unfinished
    name: str = ""
    attributes: dict[str, str | None] = {}  # noqa: RUF012, as it is never changed


class _HtmlTokenizer(HTMLParser):
    """Collects tokens with their offsets, where the base class only knows lines and columns."""

    def __init__(self, text: str, text_start: int) -> None:
        super().__init__()
        self.tokens: list[_HtmlToken] = []
        line_lengths = (len(line) + 1 for line in text.split("\n"))
        self._line_starts = list(accumulate(line_lengths, initial=text_start))

    @property
    def position(self) -> int:
        """The offset in the source that it has reached."""
        line, column = self.getpos()
        return self._line_starts[line - 1] + column

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        kind = "empty" if tag in _VOID else "start"
        self.tokens.append(_HtmlToken(self.position, kind, tag, dict(attrs)))

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.tokens.append(_HtmlToken(self.position, "empty", tag, dict(attrs)))

    def handle_endtag(self, tag: str) -> None:
        self.tokens.append(_HtmlToken(self.position, "end", tag))

    def handle_data(self, data: str) -> None:
        self.tokens.append(_HtmlToken(self.position, "text"))

    def handle_comment(self, data: str) -> None:
        self.tokens.append(_HtmlToken(self.position, "comment"))

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]


class HtmlReader:
    """Describes HTML to a builder. It can be fed in parts, as the tags within Markdown come."""

    def __init__(self, builder: MarkupBuilder, rules: ElementRules) -> None:
        self._builder = builder
        self._rules = ElementRules(*({name.lower() for name in names} for names in rules))
        self._ignored: _HtmlToken | None = None  # the start tag of the element that it is skipping
        self._open_in_ignored = Counter[str]()  # the elements that are open inside that one

    @property
    def is_ignoring(self) -> bool:
        """True inside an element whose content is not translated."""
        return self._ignored is not None

    def read(self, start: int, end: int) -> None:
        """Read this span of the builder's source. Raises MarkupError."""
        tokens = self._tokenize(start, end)
        token_ends = [*(token.start for token in tokens[1:]), end]
        for token, token_end in zip(tokens, token_ends, strict=False):
            if not self._skip_if_ignored(token, token_end):
                self._add(token, token_end)

    def _tokenize(self, start: int, end: int) -> list[_HtmlToken]:
        builder = self._builder
        text = builder.source[start:end]
        tokenizer = _HtmlTokenizer(text, start)
        try:
            # It is never closed, since it would then search again from each unfinished tag.
            tokenizer.feed(text)
        except AssertionError:
            raise builder.error("a <![ section is malformed", tokenizer.position) from None
        unread = tokenizer.position
        if _UNFINISHED_TAG.match(builder.source, unread, end) and not tokenizer.cdata_elem:
            # A browser shows nothing of a tag or a comment that the text ends in.
            tokenizer.tokens.append(_HtmlToken(unread, "unfinished"))
        elif unread < end:
            tokenizer.tokens.append(_HtmlToken(unread, "text"))
        return tokenizer.tokens

    def _skip_if_ignored(self, token: _HtmlToken, end: int) -> bool:
        """Return whether the token belongs to an ignored element, and note where that one ends."""
        ignored, open_inside = self._ignored, self._open_in_ignored
        if not ignored:
            return False
        has_same_name = token.name == ignored.name
        is_next_sibling = (
            token.kind == "start"
            and has_same_name
            and token.name in _ENDED_BY_SIBLING
            and not open_inside.total()
        )
        if token.kind == "end" and open_inside[token.name]:
            open_inside[token.name] -= 1
        elif token.kind == "end" or is_next_sibling:
            # Its own end tag ends it. So does its parent's, which is then no part of it.
            is_its_end_tag = has_same_name and token.kind == "end"
            if self._is_inline(ignored.name):
                self._builder.add_protected(ignored.start, end if is_its_end_tag else token.start)
            self._ignored = None
            open_inside.clear()
            return is_its_end_tag
        elif token.kind == "start":
            open_inside[token.name] += 1
        return True

    def _add(self, token: _HtmlToken, end: int) -> None:
        builder, (start, kind, name, attributes) = self._builder, token
        is_ignored = (
            name in _NEVER_TRANSLATED
            or name in self._rules.ignored
            or (attributes.get("translate") or "").lower() == "no"
            or "notranslate" in (attributes.get("class") or "").split()
        )
        if kind == "text":
            builder.add_text(start, end, ESCAPE_TEXT)
        elif kind == "start" and is_ignored:
            self._ignored = token
        elif kind == "comment" or name == "wbr" or (name == "br" and self._is_soft_break(end)):
            builder.add_tag(start, end, "point")
        elif self._is_inline(name):
            builder.add_tag(start, end, ROLES[kind], name)
        if attributes and not is_ignored:
            self._add_attributes(token, end)

    def _is_inline(self, name: str) -> bool:
        rules = self._rules
        if name in rules.splitting:
            return False
        if name in INLINE_ELEMENTS or name in rules.non_splitting:
            return True
        return name in rules.ignored and name not in BLOCK_TAGS

    def _is_soft_break(self, end: int) -> bool:
        """Return whether the sentence goes on after the <br> that ends at this offset."""
        if "br" in self._rules.splitting:
            return False
        return bool(_SENTENCE_GOES_ON.match(self._builder.source, end))

    def _add_attributes(self, token: _HtmlToken, end: int) -> None:
        """Add the values of those attributes that a person reads."""
        values, names = token.attributes, _TEXT_ATTRIBUTES
        if token.name == "input" and values.get("type") in ("button", "reset", "submit"):
            names |= {"value"}
        if _META_WITH_TEXT.fullmatch(values.get("name") or values.get("property") or ""):
            names |= {"content"}
        for match in _ATTRIBUTE.finditer(self._builder.source, token.start + 1, end):
            if match["name"].lower() not in names:
                continue
            for group, escape in (
                ("quoted", ESCAPE_QUOTED_ATTRIBUTE),
                ("bare", ESCAPE_BARE_ATTRIBUTE),
            ):
                if match[group] is not None:
                    self._builder.attributes.add_text(match.start(group), match.end(group), escape)


def read(builder: MarkupBuilder, start: int, end: int, rules: ElementRules) -> None:
    """Describe this span of the builder's source as HTML. Raises MarkupError."""
    HtmlReader(builder, rules).read(start, end)
