"""XLIFF 1.2 and 2.

Each <source> is translated as a message, so its inline elements come back around the right words.
The translation goes in a <target> beside it, which is marked as needing review. The rest of the
file's text stays as it is.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from seqserve.text.languages import is_same_language
from seqserve.translation.files.base import (
    DocumentError,
    FileLanguages,
    FromMemory,
    ParsedFile,
    TranslationUnit,
    decode_xml,
)
from seqserve.translation.files.inline_xml import InlineXml, XmlElement, parse_elements
from seqserve.translation.files.outline import Outline, OutlineEntry
from seqserve.translation.segment.edits import Edit, apply_edits

_UNFINISHED_STATES = ("new", "needs-translation")
_FINISHED_STATES = ("final", "reviewed", "signed-off", "translated")
_GROUPS = ("body", "file", "group", "unit")


class XliffSegment(NamedTuple):
    """A <trans-unit> of version 1, or a <segment> of version 2."""

    entry: OutlineEntry
    element: XmlElement
    section: XmlElement  # which names its languages
    source: XmlElement
    target: XmlElement | None
    is_translatable: bool

    @property
    def is_version_1(self) -> bool:
        return self.element.name == "trans-unit"

    @property
    def language_attributes(self) -> tuple[str, str]:
        return (
            ("source-language", "target-language") if self.is_version_1 else ("srcLang", "trgLang")
        )

    @property
    def state(self) -> str:
        holder = self.target if self.is_version_1 else self.element
        state = holder.attributes.get("state", "") if holder else ""
        return self.element.attributes.get("subState") or state


def read(data: bytes, languages: FileLanguages, encoding: str) -> ParsedFile:
    """Return the sources that need a translation. Raises DocumentError.

    If the file's target language is not the one asked for, none of its targets is kept.
    """
    text = decode_xml(data)
    layout, segments = parse_segments(text)
    edits: dict[int, Edit] = {}  # by their starts
    pending, units = [], []
    for segment in segments:
        attribute = segment.language_attributes[1]
        language = segment.section.attributes.get(attribute)
        keeps_targets = not language or is_same_language(language, languages.target)
        if not (language and keeps_targets) and segment.section.start not in edits:
            changes = {attribute: languages.target}
            edits[segment.section.start] = _with_attributes(text, segment.section, changes)
        content = InlineXml(_content(text, segment.source), segment.is_translatable)
        has_words = segment.is_translatable or 'translate="yes"' in _content(text, segment.source)
        if has_words and content.message and not (keeps_targets and segment.entry.message):
            limits = segment.element.attributes
            width = limits.get("maxwidth", "") if limits.get("size-unit") == "char" else ""
            pending.append((segment, content))
            unit = TranslationUnit(content.message, layout.line_of(segment.entry), "message")
            max_chars = int(width) if width.isdecimal() else None
            units.append(unit._replace(key=segment.entry.path, max_chars=max_chars))

    def render(translations: list[str]) -> bytes:
        changes = list(edits.values())
        for (segment, content), translation in zip(pending, translations, strict=True):
            is_match = isinstance(translation, FromMemory)
            changes += _set_target(text, segment, content.to_xml(translation), is_match)
        return apply_edits(text, sorted(changes)).encode()

    first = segments[0] if segments else None
    language = first.section.attributes.get(first.language_attributes[0]) if first else None
    return ParsedFile(units, render, language)


def outline(text: str) -> Outline:
    """Return the outline of a file, whose messages are its targets. Raises DocumentError."""
    return parse_segments(text)[0]


def parse_segments(text: str) -> tuple[Outline, list[XliffSegment]]:
    """Return a file's outline and its segments. Raises DocumentError."""
    root = parse_elements(text)
    if root.name != "xliff":
        raise DocumentError("its root is not <xliff>", text.count("\n", 0, root.start) + 1)
    segments: list[XliffSegment] = []

    def entries(
        parent: XmlElement, section: XmlElement, translates: bool
    ) -> Iterator[OutlineEntry]:
        for element in parent.children:
            names = element.attributes
            key = names.get("resname") or names.get("id") or names.get("original") or element.name
            entry = OutlineEntry(key, element.start, element.end)
            is_translatable = names.get("translate", "yes" if translates else "no") != "no"
            source = element.find("seg-source") or element.find("source")
            if element.name in _GROUPS:
                inner = element if "source-language" in names else section
                entry.children = list(entries(element, inner, is_translatable))
            elif element.name in ("trans-unit", "segment") and source:
                target = element.find("target")
                segment = XliffSegment(entry, element, section, source, target, is_translatable)
                entry.value = (element.start, (target or source).end)
                entry.message = _translation(text, segment)
                entry.origin = InlineXml(_content(text, source), is_translatable).message
                segments.append(segment)
            yield entry

    return Outline(text, OutlineEntry("", 0, len(text), list(entries(root, root, True)))), segments


def _translation(text: str, segment: XliffSegment) -> str:
    """Return a segment's translation, or "" if its target only holds a place for one."""
    source, target = (
        InlineXml(_content(text, element), segment.is_translatable).message if element else ""
        for element in (segment.source, segment.target)
    )
    has_words = bool(re.sub(r"</?xml:[^>]*>", "", target).strip())
    is_settled = segment.state.startswith((*_FINISHED_STATES, "needs-review", "seqserve:"))
    is_settled |= segment.element.attributes.get("approved") == "yes"
    is_unfinished = segment.state in _UNFINISHED_STATES
    # Some tools start each target as a copy of its source.
    if is_unfinished or (not is_settled and (target == source or not has_words)):
        return ""
    return target


def _content(text: str, element: XmlElement) -> str:
    return text[element.content_start : element.content_end]


def _set_target(text: str, segment: XliffSegment, content: str, is_match: bool) -> list[Edit]:
    element, source, old = segment.element, segment.source, segment.target
    prefix = text[source.start + 1 : source.content_start].partition(source.name)[0]
    attributes = ' xml:space="preserve"' if source.attributes.get("xml:space") == "preserve" else ""
    changes: dict[str, str | None]
    if segment.is_version_1:
        qualifier = "exact-match" if is_match else "mt-suggestion"
        attributes += f' state="needs-review-translation" state-qualifier="{qualifier}"'
        changes = {"approved": None}
    else:
        changes = {"state": "translated"}
        changes["subState"] = "seqserve:exact-match" if is_match else "seqserve:needs-review"
    target = f"<{prefix}target{attributes}>{content}</{prefix}target>"
    if old:
        return [_with_attributes(text, element, changes), Edit(old.start, old.end, target)]
    indent = text[element.content_start : element.children[0].start]
    indent = indent if indent.isspace() else ""
    return [_with_attributes(text, element, changes), Edit(source.end, source.end, indent + target)]


def _with_attributes(text: str, element: XmlElement, changes: Mapping[str, str | None]) -> Edit:
    """Return the edit that sets these attributes of an element, or with None removes them."""
    tag = text[element.start : element.content_start]
    for name, value in changes.items():
        written = f' {name}="{value}"' if value else ""
        tag, count = re.subn(rf"""\s+{name}\s*=\s*(?:"[^"]*"|'[^']*')""", written, tag)
        tag = tag if count else tag[:-1] + written + ">"
    return Edit(element.start, element.content_start, tag)
