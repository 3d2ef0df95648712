"""JSON files of interface strings. Only their values change: keys and layout stay as they are."""

import json
import re
from collections.abc import Iterator

from seqserve.translation.files.base import (
    Document,
    DocumentError,
    Languages,
    Unit,
    decoded,
    line_numbers,
)

_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*+")(\s*:)?|[{}\[\]]')
_LOCALE_KEY = "@@locale"


def read(data: bytes, languages: Languages, encoding: str) -> Document:
    text = decoded(data, encoding)
    try:
        whole = json.loads(text.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        raise DocumentError(f"it is not JSON: {error.msg}", error.lineno) from None
    except (RecursionError, ValueError):
        raise DocumentError("it is nested too deeply, or has a number that is too long") from None
    values = [*whole.values()] if isinstance(whole, dict) else []
    # As in a browser extension, or from FormatJS: the other keys are notes for translators.
    named = ("message", "defaultMessage")
    only = next((n for n in named if all(isinstance(v, dict) and n in v for v in values)), None)
    spans = [
        (match, keys)
        for match, keys in _strings(text)
        if keys == [_LOCALE_KEY]
        or (
            not any(key.startswith(("@", "$")) for key in keys)  # ARB's notes, and $schema
            and (not values or not only or keys[1:] == [only])
        )
    ]
    lines = line_numbers(text, (match.start() for match, _ in spans))
    units = [
        Unit("" if keys == [_LOCALE_KEY] else json.loads(match[0]), line, is_message=True)
        for (match, keys), line in zip(spans, lines, strict=True)
    ]

    def render(answers: list[str]) -> bytes:
        parts, at = [], 0
        for (match, keys), unit, answer in zip(spans, units, answers, strict=True):
            answer = languages.target.replace("-", "_") if keys == [_LOCALE_KEY] else answer
            own = match[0] if answer == unit.text else json.dumps(answer, ensure_ascii=False)
            parts += [text[at : match.start()], own]
            at = match.end()
        return "".join([*parts, text[at:]]).encode()

    return Document(units, render, whole.get(_LOCALE_KEY) if values else None)


def _strings(text: str) -> Iterator[tuple[re.Match[str], list[str]]]:
    """Each that is a value, with the keys that lead to it."""
    keys: list[str] = []
    for match in _TOKEN.finditer(text):
        if match[2]:
            keys[-1] = json.loads(match[1])
        elif match[1]:
            yield match, keys[:]
        elif match[0] in "{[":
            keys.append("")
        else:
            keys.pop()
