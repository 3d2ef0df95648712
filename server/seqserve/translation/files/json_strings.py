"""JSON files of interface strings, including Flutter's ARB files.

The strings are found and replaced in the file's own text, so its keys and layout stay as they are.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from seqserve.translation.files.base import (
    DocumentError,
    FileLanguages,
    ParsedFile,
    TranslationUnit,
    decode_text,
    line_numbers,
)

# A string, which is a key if a colon follows it, or a bracket.
_TOKEN = re.compile(r'(?P<string>"(?:[^"\\]|\\.)*+")(?P<colon>\s*:)?|[{}\[\]]')
_LOCALE_KEY = "@@locale"  # ARB's name for the file's language
_MESSAGE_KEYS = ("message", "defaultMessage")  # in a browser extension's file, and in FormatJS's


class _JsonString(NamedTuple):
    """A string that is a value."""

    start: int
    end: int
    literal: str  # as it is written, with its quotes
    keys: list[str]  # the keys that lead to it, with "" for an array

    @property
    def is_locale(self) -> bool:
        return self.keys == [_LOCALE_KEY]


def read(data: bytes, languages: FileLanguages, encoding: str) -> ParsedFile:
    """Return the file's messages, but not its notes for translators. Raises DocumentError."""
    text = decode_text(data, encoding)
    root = _parse(text)
    message_key = _find_message_key(root)
    strings = [
        string
        for string in _find_strings(text)
        if string.is_locale or _is_message(string.keys, message_key)
    ]
    lines = line_numbers(text, (string.start for string in strings))
    # The locale is replaced and not translated, so its unit is empty.
    units = [
        TranslationUnit(
            "" if string.is_locale else json.loads(string.literal), line, is_message=True
        )
        for string, line in zip(strings, lines, strict=True)
    ]

    def render(translations: list[str]) -> bytes:
        pieces = []
        position = 0
        for string, unit, translation in zip(strings, units, translations, strict=True):
            if string.is_locale:
                translation = languages.target.replace("-", "_")
            if translation != unit.text:  # a string that has not changed keeps its escapes
                pieces.append(text[position : string.start])
                pieces.append(json.dumps(translation, ensure_ascii=False))
                position = string.end
        pieces.append(text[position:])
        return "".join(pieces).encode()

    language = root.get(_LOCALE_KEY) if isinstance(root, dict) else None
    return ParsedFile(units, render, language)


def _parse(text: str) -> Any:
    try:
        return json.loads(text.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        raise DocumentError(f"it is not JSON: {error.msg}", error.lineno) from None
    except (RecursionError, ValueError):
        raise DocumentError("it is nested too deeply, or has a number that is too long") from None


def _find_message_key(root: Any) -> str | None:
    """Return the key under which every entry has its message, if the file is of that kind.

    An entry's other keys are then notes for translators.
    """
    if not isinstance(root, dict) or not root:
        return None
    for key in _MESSAGE_KEYS:
        if all(isinstance(entry, dict) and key in entry for entry in root.values()):
            return key
    return None


def _is_message(keys: list[str], message_key: str | None) -> bool:
    if any(key.startswith(("@", "$")) for key in keys):  # ARB's notes, and $schema
        return False
    return message_key is None or keys[1:] == [message_key]


def _find_strings(text: str) -> Iterator[_JsonString]:
    """Yield each string that is a value. The text must be valid JSON."""
    keys: list[str] = []
    for token in _TOKEN.finditer(text):
        if token["colon"]:
            keys[-1] = json.loads(token["string"])
        elif token["string"]:
            yield _JsonString(token.start(), token.end(), token["string"], keys.copy())
        elif token[0] in "{[":
            keys.append("")
        else:
            keys.pop()
