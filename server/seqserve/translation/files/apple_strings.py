"""Apple's .strings files: `"key" = "value";`, with comments."""

import re

from seqserve.translation.files.base import DocumentError, FileLanguages, ParsedFile, decode_text
from seqserve.translation.files.keyed import read_keyed
from seqserve.translation.files.outline import Outline, OutlineEntry

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_COMMENT = r"/\*.*?\*/|//[^\n]*+"
_ENTRY = re.compile(
    rf"(?P<key>{_STRING}|[\w.$:/-]++)\s*+=\s*+(?P<value>{_STRING})\s*+;(?:[ \t]*+//[^\r\n]*+)?",
    re.S,
)
# What lies between entries. A comment directly above one belongs to it.
_GAP = re.compile(rf"\ufeff?\s*+(?:(?P<comment>(?>{_COMMENT}))(?P<space>\s*+))*", re.S)
_ESCAPE = re.compile(r"\\(?:[Uu]([0-9A-Fa-f]{4})|(.))", re.S)
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}
_SPELLINGS = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t"})


def read(data: bytes, languages: FileLanguages, encoding: str) -> ParsedFile:
    """Return the file's strings. Raises DocumentError."""
    source = outline(decode_text(data, encoding))
    return read_keyed(source, outline, languages, lambda unit: unit._replace(may_number=True))


def outline(text: str) -> Outline:
    """Return the outline of a .strings file. Raises DocumentError."""
    entries, position = [], 0
    while (gap := _GAP.match(text, position)) and gap.end() < len(text):
        match = _ENTRY.match(text, gap.end())
        if not match:
            line = text.count("\n", 0, gap.end()) + 1
            raise DocumentError('an entry should be written as "key" = "value";', line)
        has_comment = gap["comment"] and gap["space"].count("\n") < 2
        start, position = gap.start("comment") if has_comment else match.start(), match.end()
        entry = OutlineEntry(_decoded(match["key"]), start, position, value=match.span("value"))
        entry.message, entry.spell = _decoded(match["value"]), _spelt
        entries.append(entry)
    return Outline(text, OutlineEntry("", 0, len(text), entries))


def _decoded(literal: str) -> str:
    def character(match: re.Match[str]) -> str:
        return chr(int(match[1], 16)) if match[1] else _CONTROLS.get(match[2], match[2])

    text = _ESCAPE.sub(character, literal[1:-1] if literal[0] == '"' else literal)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _spelt(translation: str) -> str:
    return f'"{translation.translate(_SPELLINGS)}"'
