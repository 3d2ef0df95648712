"""HTML, as leniently as a browser reads it."""

from collections import Counter
from collections.abc import Iterator
from html.parser import HTMLParser
from itertools import accumulate
from typing import NamedTuple

import regex

from seqserve.translation.markup.builder import QUOTED, ROLES, TEXT, UNQUOTED, Builder, Tags
from seqserve.translation.protect import BLOCK_TAGS

INLINE = frozenset(
    """a abbr acronym b bdi bdo big cite code data del dfn em font i img input ins kbd mark math
    nobr output q ruby s samp small span strike strong sub sup svg time tt u var wbr""".split()
)
_VOID = frozenset("area base br col embed hr img input link meta param source track wbr".split())
_IGNORED = frozenset("code kbd math pre samp script style svg textarea var".split())
_ENDS_ITS_LIKE = frozenset("dd dt li option p td th tr".split())
_TRANSLATED = frozenset("alt aria-description aria-label label placeholder title".split())
_DESCRIPTIONS = regex.compile(r"(?:og:|twitter:)?(?:description|title)", regex.I)
_ATTRIBUTE = regex.compile(r"""([^\s/>=]++)(?:\s*+=\s*+(?:"([^"]*)"|'([^']*)'|([^\s>]+)))?""")
_GOES_ON = regex.compile(r"\s*\p{Ll}")
_UNFINISHED = regex.compile(r"<[A-Za-z/!?]")


class _Token(NamedTuple):
    start: int
    kind: str  # text, start, end, empty or comment
    name: str = ""
    attributes: dict[str, str | None] = {}  # noqa: RUF012, as it is never changed


class _Tokenizer(HTMLParser):
    def __init__(self, text: str) -> None:
        super().__init__()
        self.tokens: list[_Token] = []
        self._lines = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]

    @property
    def at(self) -> int:
        line, column = self.getpos()
        return self._lines[line - 1] + column

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.tokens.append(_Token(self.at, "empty" if tag in _VOID else "start", tag, dict(attrs)))

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.tokens.append(_Token(self.at, "empty", tag, dict(attrs)))

    def handle_endtag(self, tag: str) -> None:
        self.tokens.append(_Token(self.at, "end", tag))

    def handle_data(self, data: str) -> None:
        self.tokens.append(_Token(self.at, "text"))

    def handle_comment(self, data: str) -> None:
        self.tokens.append(_Token(self.at, "comment"))

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]


class Reader:
    """It lasts over the scraps of HTML in one block of Markdown."""

    def __init__(self, builder: Builder, tags: Tags) -> None:
        self._builder = builder
        self._tags = Tags(*({name.lower() for name in names} for names in tags))
        self._ignored: _Token | None = None  # the element that it is in
        self._inner = Counter[str]()  # the elements that are open inside that

    @property
    def is_ignoring(self) -> bool:
        return self._ignored is not None

    def read(self, start: int, end: int) -> None:
        tokens = list(self._tokens(start, end))
        for token, following in zip(tokens, [*tokens[1:], _Token(end, "")], strict=False):
            if not self._ignores(token, following.start):
                self._take(token, following.start)

    def _tokens(self, start: int, end: int) -> Iterator[_Token]:
        builder = self._builder
        tokenizer = _Tokenizer(text := builder.source[start:end])
        try:
            tokenizer.feed(text)  # never closed: it would try again at each unfinished tag
        except AssertionError:
            raise builder.error("a <![ section is malformed", start + tokenizer.at) from None
        rest = start + tokenizer.at
        if _UNFINISHED.match(builder.source, rest, end) and not tokenizer.cdata_elem:
            raise builder.error("a tag or a comment is not closed", rest)
        tokens = [*tokenizer.tokens, *[_Token(tokenizer.at, "text")] * (rest < end)]
        return (token._replace(start=start + token.start) for token in tokens)

    def _ignores(self, token: _Token, end: int) -> bool:
        if not (ignored := self._ignored):
            return False
        is_own = token.name == ignored.name
        if token.kind == "end" and self._inner[token.name]:
            self._inner[token.name] -= 1
        elif token.kind == "end" or (
            token.kind == "start" and is_own and token.name in _ENDS_ITS_LIKE and not +self._inner
        ):
            self._ignored, self._inner = None, Counter()
            is_its_end = is_own and token.kind == "end"
            if self._is_inline(ignored.name):
                self._builder.word(ignored.start, end if is_its_end else token.start)
            return is_its_end
        elif token.kind == "start":
            self._inner[token.name] += 1
        return True

    def _take(self, token: _Token, end: int) -> None:
        builder, (start, kind, name, attributes) = self._builder, token
        is_ignored = (
            name in _IGNORED
            or name in self._tags.ignored
            or (attributes.get("translate") or "").lower() == "no"
            or "notranslate" in (attributes.get("class") or "").split()
        )
        if kind == "text":
            builder.text(start, end, TEXT)
        elif kind == "start" and is_ignored:
            self._ignored = token
        elif kind == "comment" or name == "wbr" or (name == "br" and self._goes_on(end)):
            builder.mark(start, end, "point")
        elif self._is_inline(name):
            builder.mark(start, end, ROLES[kind], name)
        if attributes and not is_ignored:
            self._take_attributes(token, end)

    def _is_inline(self, name: str) -> bool:
        tags = self._tags
        is_named = name in tags.non_splitting or (name in tags.ignored and name not in BLOCK_TAGS)
        return name not in tags.splitting and (name in INLINE or is_named)

    def _goes_on(self, end: int) -> bool:
        return "br" not in self._tags.splitting and bool(_GOES_ON.match(self._builder.source, end))

    def _take_attributes(self, token: _Token, end: int) -> None:
        values, wanted = token.attributes, _TRANSLATED
        if token.name == "input" and (values.get("type") or "") in ("button", "reset", "submit"):
            wanted |= {"value"}
        if _DESCRIPTIONS.fullmatch(values.get("name") or values.get("property") or ""):
            wanted |= {"content"}
        for match in _ATTRIBUTE.finditer(self._builder.source, token.start + 1, end):
            if match[1].lower() in wanted and (group := match.lastindex or 1) > 1:
                escape = UNQUOTED if group == 4 else QUOTED
                self._builder.attributes.text(match.start(group), match.end(group), escape)


def read(builder: Builder, start: int, end: int, tags: Tags) -> None:
    Reader(builder, tags).read(start, end)
