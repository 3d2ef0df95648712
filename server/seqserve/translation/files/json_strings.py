"""JSON files of interface strings: i18next's, FormatJS's, browser extensions' and Flutter's ARB.

The strings are found and replaced in the file's own text, so its keys and layout stay as they are.
"""

import json
import re
from functools import partial
from itertools import pairwise
from typing import Any

from seqserve.translation.files.base import DocumentError, FileLanguages, ParsedFile, decode_text
from seqserve.translation.files.keyed import read_keyed
from seqserve.translation.files.outline import Outline, OutlineEntry
from seqserve.translation.message.plurals import CATEGORIES

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_TOKEN = re.compile(rf"(?:(?P<key>{_STRING})\s*+:\s*+)?(?P<value>{_STRING}|[{{}}\[\]]|[\w.+-]++)")
_LOCALE = re.compile(rf'("@@locale"\s*:\s*){_STRING}')  # ARB's name for the file's language
_MESSAGE_KEYS = ("message", "defaultMessage")  # in a browser extension's file, and in FormatJS's
_I18NEXT_PLURAL = re.compile(rf"(?s)(.+)_({'|'.join(CATEGORIES)})")
spell_json = partial(json.dumps, ensure_ascii=False)


def read(data: bytes, languages: FileLanguages, encoding: str) -> ParsedFile:
    """Return the file's messages, but not its notes for translators. Raises DocumentError."""
    text = decode_text(data, encoding)
    root = parse_json(text)
    language = root.get("@@locale") if isinstance(root, dict) else None
    if language:
        locale = spell_json(languages.target.replace("-", "_"))
        text = _LOCALE.sub(lambda match: match[1] + locale, text, 1)
    return read_keyed(outline(text), outline, languages)._replace(language=language)


def outline(text: str) -> Outline:
    """Return the outline of a JSON file. Raises DocumentError."""
    message_key = _find_message_key(parse_json(text))
    root = json_entries(text)
    _choose_messages(root, message_key, depth=0, is_note=False)
    return Outline(text, root)


def parse_json(text: str) -> Any:
    """Return a file's value. Raises DocumentError."""
    try:
        return json.loads(text.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        raise DocumentError(f"it is not JSON: {error.msg}", error.lineno) from None
    except (RecursionError, ValueError):
        raise DocumentError("it is nested too deeply, or has a number that is too long") from None


def json_entries(text: str) -> OutlineEntry:
    """Return the entries of valid JSON, in which every string is a message."""
    top = OutlineEntry("", 0, len(text), [])
    groups = [top]
    for token in _TOKEN.finditer(text):
        key, value = token.group("key", "value")
        if value in "}]":
            groups.pop().end = token.end()
            continue
        siblings = groups[-1].children
        assert siblings is not None
        name = _decoded(key) if key else str(len(siblings))
        entry = OutlineEntry(
            name, token.start(), token.end(), value=token.span("value"), spell=spell_json
        )
        siblings.append(entry)
        if value in "{[":
            entry.children, entry.separator = [], ","
            groups.append(entry)
        elif value[0] == '"':
            entry.message = _decoded(value)
    assert top.children
    if top.children[0].children is None:
        return top
    root = top.children[0]
    root.start, root.end = 0, len(text)
    return root


def _decoded(literal: str) -> str:
    return str(json.loads(literal)) if "\\" in literal else literal[1:-1]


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


def _choose_messages(
    group: OutlineEntry, message_key: str | None, depth: int, is_note: bool
) -> None:
    children = group.children or []
    has_only_forms = len(children) > 1 and all(child.key in CATEGORIES for child in children)
    for child in children:
        is_in_note = is_note or child.key.startswith(("@", "$"))  # ARB's notes, and $schema
        if child.children is not None:
            _choose_messages(child, message_key, depth + 1, is_in_note)
        elif is_in_note or (message_key and (depth, child.key) != (1, message_key)):
            child.message = None
        elif has_only_forms:
            child.plural = ("", child.key)
        elif form := _I18NEXT_PLURAL.fullmatch(child.key):
            child.plural = (form[1], form[2])
    # A lone key such as "gender_other" is no plural, unless it shows a count.
    names = [child.plural[0] for child in children if child.plural]
    with_several = {name for name, other in pairwise(sorted(names)) if name == other}
    for child in children:
        if (
            child.plural
            and child.plural[0] not in with_several
            and "count" not in str(child.message)
        ):
            child.plural = None
