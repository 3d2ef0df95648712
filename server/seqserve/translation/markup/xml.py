"""Reads XML, whole or as a fragment, with expat. No entity is expanded, and nothing is fetched.

An element is inline if its parent has text of its own, or if HTML or XLIFF has an inline element of
its name. Any other ends a sentence.
"""

from dataclasses import dataclass
from xml.parsers import expat

import regex

from seqserve.translation.markup.builder import (
    ESCAPE_TEXT,
    ROLES,
    ElementRules,
    MarkupBuilder,
    MarkupError,
    Role,
)
from seqserve.translation.markup.html import INLINE_ELEMENTS
from seqserve.translation.segment.masked_text import Escape

# Each of these elements of XLIFF stands for one tag of a pair, so they must keep their order.
_XLIFF_OPENERS, _XLIFF_CLOSERS = {"bpt", "bx", "it", "sc", "sm"}, {"ec", "ept", "ex"}
_XLIFF_HALVES = _XLIFF_OPENERS | _XLIFF_CLOSERS
_INLINE = INLINE_ELEMENTS | {"g", "mrk", "pc", "ph", "x"} | _XLIFF_HALVES
_ESCAPE_CDATA = Escape(regex.compile(r"(?<=\]\])>"), lambda _: "]]><![CDATA[>")
_PROLOG = regex.compile(r"\s*(?:<\?xml\s|(?:<!--.*?-->\s*)*+<!DOCTYPE)", regex.S)
_TAG = regex.compile(r"<(?P<closes>/?)(?P<name>[^\s/>!?][^\s/>]*)")
_TRANSLATE_NO = regex.compile(r"""\s(?:\w+:)?translate\s*=\s*["']no["']""")
_CUSTOM_ENTITY = regex.compile(r"&(?!#|(?:amp|apos|gt|lt|nbsp|quot);)[^;]+;")
_FRAGMENT_ROOT = "seqserve"  # the element that is put around a fragment, for expat's sake


@dataclass
class _Element:
    name: str
    parent: "_Element | None"
    has_text: bool = False
    is_inline: bool = False

    @property
    def local_name(self) -> str:
        """The name without any namespace prefix."""
        return self.name.rpartition(":")[2]


@dataclass
class _XmlToken:
    start: int
    end: int
    kind: str  # text, cdata, start, end, empty, comment or other
    element: _Element  # that it is a tag of, or else that it is in


def read(builder: MarkupBuilder, start: int, end: int, rules: ElementRules) -> None:
    """Describe this span of the builder's source as XML. Raises MarkupError."""
    ignored: _XmlToken | None = None  # the start tag of the element that is being skipped
    tokens = _tokenize(builder.source, start, end)
    stand_ins = _stand_ins_for_pairs(builder.source, tokens)
    for token in tokens:
        element, text = token.element, builder.source[token.start : token.end]
        if token.start < builder.position:
            continue
        if not ignored and token.start in stand_ins:
            builder.add_tag(token.start, *stand_ins[token.start], "x")
        elif ignored:
            if token.kind == "end" and element is ignored.element:
                _add_untranslated(builder, ignored.start, token.end, element)
                ignored = None
        elif token.kind == "text" and _CUSTOM_ENTITY.fullmatch(text):
            builder.add_protected(token.start, token.end)
        elif token.kind == "text":
            builder.add_text(token.start, token.end, ESCAPE_TEXT)
        elif token.kind == "cdata":
            builder.add_text(token.start, token.end, _ESCAPE_CDATA, has_references=False)
        elif token.kind == "comment":
            builder.add_tag(token.start, token.end, "point")
        elif token.kind == "end" and element.is_inline:
            builder.add_tag(token.start, token.end, "close", element.name)
        elif token.kind in ("start", "empty"):
            element.is_inline = _is_inline(element, rules)
            is_named = element.name in rules.ignored or element.local_name in rules.ignored
            is_ignored = is_named or _TRANSLATE_NO.search(text)
            if token.kind == "empty" and (is_ignored or element.local_name in _XLIFF_HALVES):
                _add_untranslated(builder, token.start, token.end, element)
            elif is_ignored:
                ignored = token
            elif element.is_inline:
                builder.add_tag(token.start, token.end, ROLES[token.kind], element.name)


def _stand_ins_for_pairs(source: str, tokens: list[_XmlToken]) -> dict[int, tuple[int, Role]]:
    """Return the end and the role of each <x/> that stands for one tag of a pair, by its start.

    Weblate and Angular send `<a>guide</a>` as `<x/>guide<x/>`. Two that touch the words between
    them, and not those outside, are taken for such a pair.
    """
    pairs: dict[int, tuple[int, Role]] = {}
    opened: list[tuple[int, int]] = []
    for token, following in zip(tokens, [*tokens[1:], None], strict=False):
        is_closed_at_once = token.kind == "start" and following and following.kind == "end"
        if token.element.name != "x" or not (token.kind == "empty" or is_closed_at_once):
            if token.kind in ("start", "end") and token.element.name != "x":
                opened.clear()
            continue
        start, end = token.start, following.end if following and is_closed_at_once else token.end
        before, after = source[start - 1 : start], source[end : end + 1]
        if after.isalnum() and not before.isalnum():
            opened.append((start, end))
        elif opened and not before.isspace() and not after.isalnum():
            opening_start, opening_end = opened.pop()
            pairs |= {opening_start: (opening_end, "open"), start: (end, "close")}
    return pairs


def _is_inline(element: _Element, rules: ElementRules) -> bool:
    names, parent = {element.name, element.local_name}, element.parent
    if not names.isdisjoint(rules.splitting):
        return False
    if parent and (parent.has_text or parent.is_inline):
        return True
    return element.local_name in _INLINE or not names.isdisjoint(rules.non_splitting)


def _add_untranslated(builder: MarkupBuilder, start: int, end: int, element: _Element) -> None:
    """Add a whole element that is kept as it is. One that is not inline is simply passed over."""
    if element.is_inline and element.name in _XLIFF_HALVES:
        builder.add_tag(start, end, "open" if element.name in _XLIFF_OPENERS else "close", None)
    elif element.is_inline:
        builder.add_protected(start, end)


def _tokenize(source: str, start: int, end: int) -> list[_XmlToken]:
    if source.startswith("\ufeff", start):
        start += 1
    is_fragment = not _PROLOG.match(source[start:end])
    top_level = element = _Element("", None)
    tokens, is_in_cdata = [], False
    for text in raw_tokens(source, start, end, is_fragment):
        token = _XmlToken(start, start + len(text), "other", element)
        tokens.append(token)
        start = token.end
        if text in ("<![CDATA[", "]]>"):
            is_in_cdata = text == "<![CDATA["
        elif is_in_cdata or not text.startswith("<"):
            if is_fragment or element is not top_level:  # and so it is not part of the prolog
                token.kind = "cdata" if is_in_cdata else "text"
                element.has_text |= not text.isspace()
        elif not (tag := _TAG.match(text)):
            if text.startswith(("<!--", "<?")):
                token.kind = "comment"
        elif tag["closes"]:
            token.kind = "end"
            element = element.parent or top_level
        elif text.endswith("/>"):
            token.kind, token.element = "empty", _Element(tag["name"], element)
        else:
            element = _Element(tag["name"], element)
            token.kind, token.element = "start", element
    return tokens


def raw_tokens(source: str, start: int, end: int, is_fragment: bool) -> list[str]:
    """Return each token as it is written, which is what expat gives a lone default handler."""
    text = source[start:end]
    if is_fragment:
        text = f"<{_FRAGMENT_ROOT}>{text}</{_FRAGMENT_ROOT}>"
    tokens: list[str] = []
    parser = expat.ParserCreate()
    parser.UseForeignDTD(True)  # so that an entity such as &nbsp; need not be declared
    parser.DefaultHandler = tokens.append
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        line = source.count("\n", 0, start) + error.lineno
        raise MarkupError(expat.ErrorString(error.code), line) from None
    return tokens[1:-1] if is_fragment else tokens
