"""Android's string resources: <string>, <plurals> and <string-array>."""

import re
from functools import partial

from seqserve.translation.files.base import (
    FileLanguages,
    NotTranslatableError,
    ParsedFile,
    decode_xml,
)
from seqserve.translation.files.inline_xml import InlineXml, XmlElement, parse_elements
from seqserve.translation.files.keyed import read_keyed
from seqserve.translation.files.outline import Outline, OutlineEntry
from seqserve.translation.segment.edits import apply_edits

_ESCAPE_OR_SPACE = re.compile(r'\\u([0-9A-Fa-f]{4})|\\(.)|(")|[ \t\r\n]+', re.S)
_CONTROLS = {"n": "\n", "t": "\t"}
_COMMENT_ABOVE = re.compile(r"<!--(?:(?!-->).)*-->[ \t]*\r?\n[ \t]*\Z", re.S)


def read(data: bytes, languages: FileLanguages, encoding: str) -> ParsedFile:
    """Return the strings. The result has no other resources, since those need no translation."""
    text = decode_xml(data)
    whole = outline(text)
    strings = [entry for entry in whole.root.children or () if _has_messages(entry)]
    if not strings:
        raise NotTranslatableError("it has no strings to translate")
    kept = [(entry, text[entry.start : entry.end]) for entry in strings]
    text = apply_edits(text, [whole.with_children(whole.root, [*kept])])
    parsed = read_keyed(outline(text), outline, languages)
    lines = {path: whole.line_of(entry) for path, entry in whole.leaves.items()}
    units = [unit._replace(line=lines.get(unit.key, unit.line)) for unit in parsed.units]
    return parsed._replace(units=units)


def outline(text: str) -> Outline:
    """Return the outline of a file of resources. Raises DocumentError."""
    root = parse_elements(text)
    if root.name != "resources":
        raise NotTranslatableError("it is not Android's resources, the one kind of .xml supported")
    entries, position = [], root.content_start
    for element in root.children:
        names = element.attributes
        key = names.get("name", "") if element.name == "string" else f"{element.name}:"
        key += names.get("product", "") if element.name == "string" else names.get("name", "")
        comment = _COMMENT_ABOVE.search(text, position, element.start)
        entry = OutlineEntry(key, comment.start() if comment else element.start, element.end)
        entries.append(entry)
        position = element.end
        if names.get("translatable") == "false" or root.attributes.get("translatable") == "false":
            continue
        if element.name == "string":
            _set_message(entry, text, element)
        elif element.name in ("plurals", "string-array"):
            entry.children = []
            for index, item in enumerate(element.children):
                quantity = item.attributes.get("quantity")
                child = OutlineEntry(quantity or str(index), item.start, item.end)
                child.plural = ("", quantity) if quantity else None
                _set_message(child, text, item)
                entry.children.append(child)
    return Outline(text, OutlineEntry("", 0, len(text), entries))


def _has_messages(entry: OutlineEntry) -> bool:
    return entry.message is not None or any(map(_has_messages, entry.children or ()))


def _set_message(entry: OutlineEntry, text: str, element: XmlElement) -> None:
    content = text[element.content_start : element.content_end]
    entry.value = (element.content_start, element.content_end)
    if content.lstrip().startswith(("@", "?")):  # it refers to another resource
        return
    inline = InlineXml(content.strip(" \t\r\n"), decode=_Decoder())
    entry.message, entry.spell = inline.message, partial(_spell, inline)


def _spell(inline: InlineXml, translation: str) -> str:
    xml = inline.to_xml(translation, _encode)
    return re.sub(r"\A | \Z", r"\\u0020", re.sub(r"\A([@?])", r"\\\1", xml))


def _encode(text: str) -> str:
    text = re.sub(r"""([\\'"])""", r"\\\1", text).replace("\n", "\\n").replace("\t", "\\t")
    return re.sub("(?<= ) ", r"\\u0020", text)


class _Decoder:
    """Reads the runs of text of one string as aapt does. Between quotes, spaces are kept."""

    is_quoted = False

    def __call__(self, text: str) -> str:
        decoded = _ESCAPE_OR_SPACE.sub(self._replacement, text)
        return decoded.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def _replacement(self, match: re.Match[str]) -> str:
        code, escaped, quote = match.groups()
        self.is_quoted ^= bool(quote)
        if code or escaped:
            return chr(int(code, 16)) if code else _CONTROLS.get(escaped, escaped)
        return "" if quote else match[0] if self.is_quoted else " "
