"""Converts XML with inline elements, as in XLIFF, TMX and Android's strings, to a message and back.

    Read <g id="1">the &lt;b&gt;book&lt;/b&gt;</g><x id="2"/>
    Read <xml:g.1>the <b>book</b></xml:g.1><xml:x.2/>

The text is unescaped, so its own tags and plurals are seen. Each element becomes a tag of a name
that no text has, and two elements that stand for a pair of tags become such a pair.
"""

import html
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from seqserve.translation.files.base import DocumentError
from seqserve.translation.markup import MarkupError
from seqserve.translation.markup.xml import raw_tokens

_TOKEN = re.compile(
    r"""<!\[CDATA\[(?P<cdata>.*?)\]\]>|<!--.*?-->|<\?.*?\?>|&(?!#|(?:amp|apos|gt|lt|quot);)[^;]+;"""
    r"""|<(?P<slash>/?)(?P<name>[^\s/>]+)(?:[^>"']++|"[^"]*+"|'[^']*+')*+>|(?P<text>&?[^<&]*)""",
    re.S,
)
_ATTRIBUTE = re.compile(r"""([\w:.-]+)\s*=\s*(?:"([^"]*)"|'([^']*)')""")
_STAND_IN = re.compile(r"""</?xml:[\w.-]+(?: shows="[^"]*")?/?>""")
# The content of these is the original file's own code.
_CODE = ("bpt", "ept", "it", "ph", "ut", "xliff:g")
_OPENERS, _CLOSERS = ("bpt", "bx", "sc", "sm"), ("ec", "em", "ept", "ex")


@dataclass(eq=False)
class XmlElement:
    """An element, with its offsets in a file's text."""

    name: str  # without a namespace's prefix
    attributes: dict[str, str]
    start: int
    content_start: int
    content_end: int = 0
    end: int = 0
    children: "list[XmlElement]" = field(default_factory=list)

    def find(self, name: str) -> "XmlElement | None":
        """Return the first child of this name."""
        return next((child for child in self.children if child.name == name), None)


def parse_elements(text: str) -> XmlElement:
    """Return the root of a document. No entity is expanded. Raises DocumentError."""
    position = int(text.startswith("\ufeff"))
    try:
        tokens = raw_tokens(text, position, len(text), is_fragment=False)
    except MarkupError as error:
        raise DocumentError(error.problem, error.line) from None
    open_elements, is_in_cdata = [XmlElement("", {}, 0, 0)], False
    for token in tokens:
        start, position = position, position + len(token)
        if token in ("<![CDATA[", "]]>"):
            is_in_cdata = token != "]]>"
        elif not is_in_cdata and token[0] == "<" and token[1:2] not in "!?":
            if token[1] != "/":
                name = re.split(r"[\s/>]", token[1:], maxsplit=1)[0].rpartition(":")[2]
                element = XmlElement(name, _attributes(token), start, position)
                open_elements[-1].children.append(element)
                open_elements.append(element)
            if token[1] == "/" or token.endswith("/>"):
                element = open_elements.pop()
                element.content_end, element.end = max(start, element.content_start), position
    return open_elements[0].children[0]


@dataclass
class _Piece:
    xml: str
    text: str | None = None  # if it is words to translate
    name: str = ""
    role: str = "void"  # or open or close
    shows: str = ""  # the code that it holds, such as %d


class InlineXml:
    """The content of one element, with `message` as its form to translate."""

    def __init__(
        self, content: str, is_translatable: bool = True, decode: Callable[[str], str] = str
    ) -> None:
        """`decode` undoes a format's own escapes in a run of text."""
        self._content = content
        self._xml_by_stand_in: dict[str, str] = {}
        if "<" not in content and "&" not in content and is_translatable:
            self.message = decode(content)
            return
        pieces = _pieces(content, is_translatable)
        names = self._names(pieces)
        parts, words = [], ""
        for index, piece in enumerate(pieces):
            if piece.text is not None:
                words += piece.text
                continue
            name, role = names[index]
            shows = f' shows="{piece.shows}"' if piece.shows else ""
            stand_in = {"open": f"<{name}>", "close": f"</{name}>"}.get(role, f"<{name}{shows}/>")
            self._xml_by_stand_in[stand_in] = piece.xml
            parts += [decode(words), stand_in]
            words = ""
        self.message = "".join([*parts, decode(words)])

    def to_xml(self, translation: str, encode: Callable[[str], str] = str) -> str:
        """Return the content that a translation of `message` stands for."""
        if translation == self.message:
            return self._content
        parts, position = [], 0
        for stand_in in _STAND_IN.finditer(translation):
            if xml := self._xml_by_stand_in.get(stand_in[0]):
                parts += [_escaped(encode(translation[position : stand_in.start()])), xml]
                position = stand_in.end()
        return "".join([*parts, _escaped(encode(translation[position:]))])

    @staticmethod
    def _names(pieces: list[_Piece]) -> dict[int, tuple[str, str]]:
        """Return each element's name and role, by its index. Half of a pair alone is void."""
        names: dict[int, tuple[str, str]] = {}
        xml_by_name: dict[str, str] = {}
        opened: list[int] = []
        for index, piece in enumerate(pieces):
            if piece.text is not None:
                continue
            if piece.role == "close" and opened:
                name = names[opened[-1]][0]
                names |= {opened.pop(): (name, "open"), index: (name, "close")}
                continue
            name = "xml:" + re.sub(r"[^\w.-]", "_", piece.name, flags=re.A)[:40]
            if xml_by_name.setdefault(name, piece.xml) != piece.xml:
                name += f"-{index}"
            names[index] = (name, "void")
            if piece.role == "open":
                opened.append(index)
        return names


def _pieces(content: str, is_translatable: bool) -> list[_Piece]:
    pieces: list[_Piece] = []
    states = [is_translatable]  # of the elements that are open
    tokens = (token for token in _TOKEN.finditer(content) if token[0])
    for token in tokens:
        text = token["cdata"] if token["text"] is None else html.unescape(token["text"])
        attributes = _attributes(token[0]) if token["name"] else {}
        name, id_ = token["name"] or "other", attributes.get("id") or attributes.get("mid") or ""
        wish = "no" if attributes.get("mtype") == "protected" else attributes.get("translate")
        piece = _Piece(token[0], text if states[-1] else None, f"{name}.{id_}".rstrip("."))
        is_start = bool(token["name"]) and not token["slash"] and not token[0].endswith("/>")
        if token["slash"]:
            states.pop()
            piece.role = "close"
        elif name == "sm" and wish == "no":  # its range ends at the <em/> that names it
            last = next((end for end in tokens if _attributes(end[0]).get("startRef") == id_), None)
            piece.xml = content[token.start() : last.end() if last else None]
        elif is_start and (name in _CODE or name == "x" or wish == "no"):
            depth = 1
            for last in tokens:
                if last["name"] == name and not last[0].endswith("/>"):
                    depth += -1 if last["slash"] else 1
                if not depth:
                    piece.xml = content[token.start() : last.end()]
                    code = content[token.end() : last.start()]
                    piece.shows = code if re.fullmatch(r"%[\w$.@]{1,12}", code) else ""
                    break
        elif is_start:
            states.append(states[-1] or wish == "yes")
            piece.role = "open"
        if wish != "no" and (name in _OPENERS or (name == "x" and id_.startswith("START_"))):
            piece.role = "open"
        elif name in _CLOSERS or (name == "x" and id_.startswith("CLOSE_")):
            piece.role = "close"
        pieces.append(piece)
    return pieces


def _attributes(tag: str) -> dict[str, str]:
    return {
        name: html.unescape(double or single) for name, double, single in _ATTRIBUTE.findall(tag)
    }


def _escaped(text: str) -> str:
    return html.escape(re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", "", text), quote=False)
