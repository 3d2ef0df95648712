"""Java's .properties files. One that is all ASCII gets escapes, so that any JVM reads it."""

import re
from functools import partial

import javaproperties

from seqserve.translation.files.base import (
    DocumentError,
    FileLanguages,
    ParsedFile,
    TranslationUnit,
    decode_text,
)
from seqserve.translation.files.keyed import read_keyed
from seqserve.translation.files.outline import Outline, OutlineEntry

_KEY = re.compile(r"(?:[^\s=:\\]|\\.)*+[ \t\f]*+[=:]?[ \t\f]*+", re.S)


def read(data: bytes, languages: FileLanguages, encoding: str) -> ParsedFile:
    """Return the file's strings. Raises DocumentError."""
    return read_keyed(outline(decode_text(data, encoding)), outline, languages, _with_syntax)


def outline(text: str) -> Outline:
    """Return the outline of a .properties file. Raises DocumentError."""
    entries, position, comment_start = [], int(text.startswith("\ufeff")), None
    spell = partial(_spell, text.isascii())
    try:
        for line in javaproperties.parse(text[position:]):
            start = position + len(line.source) - len(line.source.lstrip())
            end, position = position + len(line.source.rstrip("\r\n")), position + len(line.source)
            if isinstance(line, javaproperties.KeyValue) and (key := _KEY.match(text, start, end)):
                entry = OutlineEntry(line.key, comment_start or start, end, value=(key.end(), end))
                entry.message, entry.spell = line.value, spell
                entries.append(entry)
            is_comment = isinstance(line, javaproperties.Comment)
            comment_start = (comment_start or start) if is_comment and entries else None
    except javaproperties.InvalidUEscapeError as error:
        raise DocumentError(str(error), text.count("\n", 0, position) + 1) from None
    return Outline(text, OutlineEntry("", 0, len(text), entries))


def _with_syntax(unit: TranslationUnit) -> TranslationUnit:
    """By custom, only a string that has arguments goes through MessageFormat."""
    return unit._replace(syntax="java") if re.search(r"\{\d", unit.text) else unit


def _spell(is_ascii: bool, translation: str) -> str:
    line = javaproperties.join_key_value("", translation, ensure_ascii=is_ascii)
    # Inside a value, these four need none of the backslashes that the library gives them.
    return re.sub(r"(?<!\A)\\([:=#!])|\\.", lambda match: match[1] or match[0], line[1:])
