"""XML, whole or as a fragment. No entity is expanded, and nothing outside is loaded."""

from dataclasses import dataclass
from xml.parsers import expat

import regex

from seqserve.translation.markup.builder import ROLES, TEXT, Builder, MarkupError, Tags
from seqserve.translation.markup.html import INLINE
from seqserve.translation.overlay import Escape

_INLINE = INLINE | {"g", "mrk", "pc", "ph", "x"}  # the rest are XLIFF's
# Each of these of XLIFF's stands for one tag of a pair, so it keeps its order among the others.
_OPENERS, _CLOSERS = {"bpt", "bx", "it", "sc", "sm"}, {"ec", "ept", "ex"}
_HALVES = _OPENERS | _CLOSERS
_CDATA = Escape(regex.compile(r"(?<=\]\])>"), lambda _: "]]><![CDATA[>")
_HAS_PROLOG = regex.compile(r"\s*(?:<\?xml\s|(?:<!--.*?-->\s*)*+<!DOCTYPE)", regex.S)
_TAG = regex.compile(r"<(/?)([^\s/>!?][^\s/>]*)")
_NOT_TRANSLATED = regex.compile(r"""\s(?:\w+:)?translate\s*=\s*["']no["']""")
_OWN_ENTITY = regex.compile(r"&(?!#|(?:amp|apos|gt|lt|nbsp|quot);)[^;]+;")
_ROOT = "seqserve"


@dataclass
class _Element:
    name: str
    parent: "_Element | None"
    has_text: bool = False
    is_inline: bool = False


@dataclass
class _Token:
    start: int
    end: int
    kind: str  # text, cdata, start, end, empty, comment or other
    element: _Element


def read(builder: Builder, start: int, end: int, tags: Tags) -> None:
    ignored: _Token | None = None
    for token in _tokens(builder, start, end):
        element, span = token.element, (token.start, token.end)
        name, own = element.name.rpartition(":")[2], builder.source[token.start : token.end]
        if ignored:
            if token.kind == "end" and element is ignored.element:
                _keep(builder, ignored.start, token.end, element)
                ignored = None
        elif token.kind == "text" and _OWN_ENTITY.fullmatch(own):
            builder.word(*span)
        elif token.kind in ("text", "cdata"):
            builder.text(*span, TEXT if token.kind == "text" else _CDATA, token.kind == "text")
        elif token.kind == "comment":
            builder.mark(*span, "point")
        elif token.kind == "end" and element.is_inline:
            builder.mark(*span, "close", element.name)
        elif token.kind in ("start", "empty"):
            names, parent = {element.name, name}, element.parent
            is_mixed = parent and (parent.has_text or parent.is_inline)
            element.is_inline = names.isdisjoint(tags.splitting) and bool(
                is_mixed or name in _INLINE or name in _HALVES or names & {*tags.non_splitting}
            )
            is_ignored = names & {*tags.ignored} or _NOT_TRANSLATED.search(own)
            if token.kind == "empty" and (is_ignored or name in _HALVES):
                _keep(builder, *span, element)
            elif is_ignored:
                ignored = token
            elif element.is_inline:
                builder.mark(*span, ROLES[token.kind], element.name)


def _keep(builder: Builder, start: int, end: int, element: _Element) -> None:
    if element.is_inline and element.name in _HALVES:
        builder.mark(start, end, "open" if element.name in _OPENERS else "close", None)
    elif element.is_inline:
        builder.word(start, end)


def _tokens(builder: Builder, start: int, end: int) -> list[_Token]:
    """With only a default handler, expat hands over each token as it is written."""
    start += builder.source.startswith("\ufeff", start)
    text, parts = builder.source[start:end], list[str]()
    opening, closing = ("", "") if _HAS_PROLOG.match(text) else (f"<{_ROOT}>", f"</{_ROOT}>")
    parser = expat.ParserCreate()
    parser.UseForeignDTD(True)  # so an entity such as &nbsp; need not be declared
    parser.DefaultHandler = parts.append
    try:
        parser.Parse(opening + text + closing, True)
    except expat.ExpatError as error:
        line = builder.source.count("\n", 0, start) + error.lineno
        raise MarkupError(expat.ErrorString(error.code), line) from None
    tokens, element, is_cdata = [], (document := _Element("", None)), False
    for part in parts[1:-1] if opening else parts:
        token = _Token(start, start := start + len(part), "other", element)
        if part in ("<![CDATA[", "]]>"):
            is_cdata = part != "]]>"
        elif is_cdata or not part.startswith("<"):
            if opening or element is not document:
                token.kind = "cdata" if is_cdata else "text"
                element.has_text |= not part.isspace()
        elif not (tag := _TAG.match(part)):
            token.kind = "comment" if part.startswith(("<!--", "<?")) else "other"
        elif tag[1]:
            token.kind, element = "end", element.parent or document
        else:
            token.element = _Element(tag[2], element)
            token.kind = "empty" if part.endswith("/>") else "start"
            element = element if token.kind == "empty" else token.element
        tokens.append(token)
    return tokens
