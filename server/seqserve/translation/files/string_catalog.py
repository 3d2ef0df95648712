"""Xcode's string catalogs (.xcstrings), each of which has all of an app's languages.

The target's strings are made as copies of the source's, translated as any keyed strings are, and
then merged into the catalog, which keeps the translations that it has.
"""

import json
from functools import partial
from typing import Any

from seqserve.translation.files.base import DocumentError, FileLanguages, ParsedFile, decode_text
from seqserve.translation.files.json_strings import json_entries, parse_json
from seqserve.translation.files.keyed import read_keyed
from seqserve.translation.files.outline import Outline, OutlineEntry, merge

_as_xcode_writes = partial(json.dumps, ensure_ascii=False, indent=2, separators=(",", " : "))


def read(data: bytes, languages: FileLanguages, encoding: str) -> ParsedFile:
    """Return a unit for each string, with any translation that it has. Raises DocumentError."""
    text = decode_text(data, encoding)
    catalog, target = parse_json(text), languages.target
    try:
        source = catalog["sourceLanguage"]
        for key, string in catalog["strings"].items():
            if key and string.get("shouldTranslate", True):
                localizations = string.setdefault("localizations", {})
                original = localizations.get(source) or {"stringUnit": {"value": key}}
                localizations[target] = _for_review(original)
                string["localizations"] = dict(sorted(localizations.items()))
    except (AttributeError, KeyError, TypeError):
        raise DocumentError("it is not a string catalog, with sourceLanguage and strings") from None
    in_target = partial(outline, language=target)
    old = in_target(text)
    lines = {entry.path: old.line_of(entry) for entry in _strings(old.root)}
    parsed = read_keyed(in_target(_as_xcode_writes(catalog)), in_target, languages)
    units = [
        unit._replace(
            line=lines.get("/".join(unit.key.split("/")[:2]), 1),
            may_number=True,
            existing=(old.leaves[unit.key].message or None) if unit.key in old.leaves else None,
        )
        for unit in parsed.units
    ]

    def render(translations: list[str]) -> bytes:
        pairs = zip(units, translations, strict=True)
        changed = {unit.key for unit, translation in pairs if translation != unit.existing}
        return merge(old, in_target(parsed.render(translations).decode()), changed, ()).encode()

    return ParsedFile(units, render, source)


def outline(text: str, language: str = "") -> Outline:
    """Return a catalog's outline, whose messages are those in `language`. Raises DocumentError."""
    parse_json(text)
    root = json_entries(text)
    _choose_messages(text, root, [], language)
    return Outline(text, root)


def _strings(root: OutlineEntry) -> list[OutlineEntry]:
    return [
        s for group in root.children or () if group.key == "strings" for s in group.children or ()
    ]


def _for_review(localization: Any) -> Any:
    if not isinstance(localization, dict):
        return localization
    if isinstance(localization.get("value"), str):
        return {"state": "needs_review", "value": localization["value"]}
    return {key: _for_review(value) for key, value in localization.items()}


def _choose_messages(text: str, entry: OutlineEntry, keys: list[str], language: str) -> None:
    """Make each stringUnit one entry, with its state. A plural's form takes in its stringUnit."""
    entry.message = None
    children = {child.key: child for child in entry.children or ()}
    is_form = keys[-2:-1] == ["plural"] and children.keys() == {"stringUnit"}
    if keys[2:4] == ["localizations", language] and (is_form or keys[-1] == "stringUnit"):
        unit = children["stringUnit"] if is_form else entry
        value = next((child for child in unit.children or () if child.key == "value"), None)
        if value:
            start, end = unit.value[0], unit.end
            before, after = text[start : value.value[0]], text[value.end : end]
            entry.value, entry.message, entry.children = (start, end), value.message, None
            entry.spell = lambda translation: before + _as_xcode_writes(translation) + after
            entry.plural = ("", keys[-1]) if is_form else None
            return
    for child in entry.children or ():
        _choose_messages(text, child, [*keys, child.key], language)
