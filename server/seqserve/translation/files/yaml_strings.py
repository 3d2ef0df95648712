"""Rails' locale files, which have their language as the one key at the top, and Symfony's."""

import json
import re
from functools import partial

import yaml

from seqserve.text.languages import parse_tag
from seqserve.translation.files.base import DocumentError, FileLanguages, ParsedFile, decode_text
from seqserve.translation.files.keyed import read_keyed
from seqserve.translation.files.outline import Outline, OutlineEntry
from seqserve.translation.message.plurals import CATEGORIES

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STRING_TAG = "tag:yaml.org,2002:str"
_ANCHOR = re.compile(r"(?:[&!]\S*\s+)*")
_REST_OF_LINE = re.compile(r"(?:[ \t]+#[^\r\n]*)?")
_AFTER_A_KEY = re.compile(r"\s*:\s*\*[^\s,\]}]+")
_ALIAS_ITEM = re.compile(r"-\s*\*[^\s,\]}]+")
# Under these keys Rails has settings, such as the order of a date's parts, and no words.
_SETTINGS = re.compile(r"(?:date|time)/(?:formats|order)|number/.*format/")


def read(data: bytes, languages: FileLanguages, encoding: str) -> ParsedFile:
    """Return the file's strings. Raises DocumentError."""
    text = decode_text(data, encoding)
    if locale := _locale_key(_compose(text)):
        start, end = _span(text, locale)
        name = f'"{languages.target}"' if languages.target == "no" else languages.target
        text = text[:start] + name + text[end:]
    parsed = read_keyed(outline(text), outline, languages)
    return parsed._replace(language=locale.value if locale else None)


def outline(text: str) -> Outline:
    """Return the outline of a YAML file. Raises DocumentError."""
    node = _compose(text)
    root = OutlineEntry("", 0, len(text), [])
    if node:
        _describe(text, root, node, set())
    root.start, root.end = 0, len(text)
    if _locale_key(node) and root.children:
        root.children[0].key = "locale"
    layout = Outline(text, root)
    for path, entry in layout.leaves.items():
        if _SETTINGS.match(path.removeprefix("locale/")):
            entry.message = None
    return layout


def _compose(text: str) -> yaml.Node | None:
    try:
        node: yaml.Node | None = yaml.compose(text.removeprefix("\ufeff"), _LOADER)
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", "")
        raise DocumentError(f"it is not YAML: {problem}", mark.line + 1 if mark else None) from None
    if node and not isinstance(node, yaml.MappingNode):
        raise DocumentError("it should have keys with their strings", 1)
    return node


def _locale_key(root: yaml.Node | None) -> yaml.Node | None:
    if root and len(root.value) == 1 and root.value[0][1].tag.endswith((":map", ":null")):
        key: yaml.Node = root.value[0][0]
        return (
            key
            if re.fullmatch(r"\w\w(?:[-_]\w+)*", str(key.value)) and parse_tag(key.value)
            else None
        )
    return None


def _span(text: str, node: yaml.Node) -> tuple[int, int]:
    shift = int(text.startswith("\ufeff"))
    start, end = node.start_mark.index + shift, node.end_mark.index + shift
    return start, start + len(text[start:end].rstrip())


def _describe(text: str, entry: OutlineEntry, node: yaml.Node, seen: set[int]) -> None:
    """Give an entry its value or its children, and its end. An alias is left as it is."""
    seen.add(id(node))
    start, end = _span(text, node)
    if isinstance(node, yaml.ScalarNode):
        anchor, rest = _ANCHOR.match(text, start, end), _REST_OF_LINE.match(text, end)
        assert anchor is not None
        assert rest is not None
        entry.value, entry.end = (anchor.end(), end), rest.end()
        is_symbol = not node.style and node.value.startswith(":")
        if node.tag == _STRING_TAG and not is_symbol:
            entry.message = node.value
            entry.spell = partial(_spell, node.style, text[slice(*entry.value)], entry)
        return
    is_flow = getattr(node, "flow_style", False)
    entry.children, entry.separator, position = [], "," if is_flow else "", start
    is_mapping = isinstance(node, yaml.MappingNode)
    keys = [str(key.value) for key, _ in node.value] if is_mapping else []
    is_plural = "other" in keys and len(keys) > 1 and set(keys) <= set(CATEGORIES)
    for index, item in enumerate(node.value):
        key, value = item if is_mapping else (None, item)
        if id(value) in seen:
            pattern, at = (_AFTER_A_KEY, _span(text, key)[1]) if key else (_ALIAS_ITEM, position)
            if not (alias := pattern.search(text, at, end)):
                continue
            first = _span(text, key)[0] if key else alias.start()
            child = OutlineEntry(keys[index] if key else str(index), first, alias.end())
        else:
            first = _span(text, key or value)[0]
            first = first if key or is_flow else text.rfind("-", 0, first)
            child = OutlineEntry(keys[index] if key else str(index), first, first)
            child.separator = entry.separator  # which tells `_spell` that it is in brackets
            _describe(text, child, value, seen)
        child.plural = ("", child.key) if is_plural else None
        entry.children.append(child)
        position = child.end
    entry.end = end if is_flow else position


def _spell(style: str | None, written: str, entry: OutlineEntry, translation: str) -> str:
    """Keep the source's style of scalar if that reads back as the translation."""
    if style == "'":
        spelt = "'" + translation.replace("'", "''") + "'"
    elif style in ("|", ">") and (block := re.match(r"[^\r\n]*(\r?\n[ \t]+)", written)):
        spelt = block[0] + translation.rstrip("\n").replace("\n", block[1])
    else:
        spelt = "" if style or entry.separator else translation
    try:
        if yaml.load(f"a: {spelt}\n", _LOADER) == {"a": translation}:
            return spelt
    except (yaml.YAMLError, ValueError):
        pass
    return json.dumps(translation, ensure_ascii=False)  # which is YAML's double-quoted style
