"""The types that every file format takes and returns, and the helpers that formats share."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from lxml import etree

_NO_MEMORY = 2  # libxml2's code for it
UTF_16_MARKS = (b"\xff\xfe", b"\xfe\xff")
_XML_ENCODING = re.compile(r"""(.{0,3}<\?xml[^>]*encoding=["'])([\w-]+)""")
FORM_SEPARATOR = "\0"  # between the plural forms of one entry, in its message
MAX_FILE_BYTES = 64 << 20  # of a file


class DocumentError(ValueError):
    """A file cannot be translated. The message is a clause, which follows the file's name."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(f"line {line}: {problem}" if line else problem)


class NotTranslatableError(DocumentError):
    """A file has a supported suffix, but is of another kind. In a folder, it is passed over."""


class TranslationUnit(NamedTuple):
    """One text of a file that is translated by itself, such as a paragraph or a message."""

    text: str
    line: int  # where it starts in the file, for warnings and errors
    # These four are the request parameters text_format, splitting_tags, message_syntax and
    # plural_count.
    text_format: str = "plain"
    splitting_tags: tuple[str, ...] = ()
    syntax: str = "auto"
    plural_count: int | None = None
    may_number: bool = False  # its format lets `%s` be written as `%1$s`, to change the order
    max_chars: int | None = None  # of its translation
    link_labels: tuple[str, ...] = ()  # of Markdown's references in it, which its file defines
    anchors: tuple[str, ...] = ()  # for its headings: see headings.py
    key: str = ""  # the path of its entry in the file's outline, if the format has keys
    existing: str | None = None  # a translation that the file has for it, or that needs no model

    @property
    def is_message(self) -> bool:
        """True for a string of a user interface, whose line breaks are escaped in its file."""
        return self.text_format == "message"


class FromMemory(str):
    """A translation that a translation memory had, which a format may mark as such."""


class FileLanguages(NamedTuple):
    """The languages that a file is translated between, as BCP 47 tags."""

    source: str | None  # None if it is to be detected
    target: str
    plural_forms: str = ""  # the Plural-Forms header of a gettext catalog that is being updated


class ParsedFile(NamedTuple):
    """A file that has been read: its texts, and the way to put their translations back."""

    units: list[TranslationUnit]
    # Takes a translation for each unit, and returns the new file. It can be called only once.
    render: Callable[[list[str]], bytes]
    language: str | None = None  # the source language, if the file names one


def decode_text(data: bytes, encoding: str) -> str:
    """Decode a text file, and keep any byte order mark. Raises DocumentError."""
    problem = f"it is not {encoding.upper()}. Save it as UTF-8, or name its --encoding"
    if data.startswith(UTF_16_MARKS):  # as Xcode and Windows may save a file
        encoding = "utf-16"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise DocumentError(problem, line=data.count(b"\n", 0, error.start) + 1) from None
    except LookupError:
        raise DocumentError(f"the encoding {encoding} is unknown") from None
    if "\0" in text:  # as when UTF-16 is read as UTF-8
        raise DocumentError(problem, line=text.count("\n", 0, text.index("\0")) + 1)
    return text


def decode_xml(data: bytes) -> str:
    """Decode XML as it declares, and have it declare UTF-8. Raises DocumentError."""
    declared = _XML_ENCODING.match(data[:200].decode("latin-1"))
    text = decode_text(data, declared[2] if declared else "utf-8")
    declared = _XML_ENCODING.match(text)
    if declared and declared[2].lower() != "utf-8":
        return declared[1] + "UTF-8" + text[declared.end() :]
    return text


def line_numbers(text: str, offsets: Iterable[int]) -> list[int]:
    """Return the line, counted from 1, of each offset. The offsets must be in rising order."""
    lines = []
    line = 1
    previous = 0
    for offset in offsets:
        line += text.count("\n", previous, offset)
        lines.append(line)
        previous = offset
    return lines


def parse_xml(data: bytes | str) -> "etree._Element":
    """Parse XML without expanding entities or loading anything outside it. Raises DocumentError."""
    try:
        return etree.fromstring(data, etree.XMLParser(resolve_entities=False, strip_cdata=False))
    except etree.XMLSyntaxError as error:
        if getattr(error, "code", 0) == _NO_MEMORY:
            raise MemoryError from None
        raise DocumentError(error.msg.partition(", line ")[0], error.lineno) from None
