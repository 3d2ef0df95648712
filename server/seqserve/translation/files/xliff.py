"""XLIFF 1.2 and 2.

The content of each <source> is translated as XML, so its inline elements come back around the right
words. The translation goes in a <target> beside it, which is marked as needing review.
"""

import re
from typing import NamedTuple, cast

from lxml import etree

from seqserve.text.languages import is_same_language
from seqserve.translation.files.base import (
    DocumentError,
    FileLanguages,
    ParsedFile,
    TranslationUnit,
    parse_xml,
)

Element = etree._Element

_CODE_TAGS = ("bpt", "ept", "it", "ph")  # their content is the original file's markup
_UNFINISHED_STATES = ("new", "needs-translation")
_TAGS_AND_CONTENT = re.compile(r"(<[^>]*>)(.*)(</[^>]*>)", re.DOTALL)
_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"


class _XliffSource(NamedTuple):
    """An element to translate, and its XML in three pieces."""

    element: Element
    start_tag: str  # it declares the namespaces that the content uses
    content: str
    end_tag: str


def read(data: bytes, languages: FileLanguages, encoding: str) -> ParsedFile:
    """Return the sources that need a translation. Raises DocumentError.

    If the file's target language is not the one asked for, none of its targets is kept.
    """
    root = parse_xml(data)
    if etree.QName(root).localname != "xliff":
        raise DocumentError("its root is not <xliff>", _line(root))
    # A section is an element that names a pair of languages.
    is_version_1 = not root.get("version", "1").startswith("2")
    if is_version_1:
        sections = root.findall("{*}file")
        source_attribute, target_attribute = "source-language", "target-language"
        unit_tag = "{*}trans-unit"
    else:
        sections = [root]
        source_attribute, target_attribute = "srcLang", "trgLang"
        unit_tag = "{*}segment"

    sources: list[_XliffSource] = []
    for section in sections:
        target_language = section.get(target_attribute)
        keeps_targets = not target_language or is_same_language(target_language, languages.target)
        if not (target_language and keeps_targets):
            section.set(target_attribute, languages.target)
        for unit in section.iter(unit_tag):
            source = _find_source(unit)
            if source is not None and _needs_translation(unit, keeps_targets):
                sources.append(source)

    def render(translations: list[str]) -> bytes:
        for source, translation in zip(sources, translations, strict=True):
            target = parse_xml(source.start_tag + translation + source.end_tag)
            _set_target(source.element, target, is_version_1)
        return etree.tostring(root.getroottree(), encoding="UTF-8", xml_declaration=True) + b"\n"

    units = [
        TranslationUnit(
            source.content, _line(source.element), "xml", ignore_tags=_CODE_TAGS, is_message=True
        )
        for source in sources
    ]
    source_language = sections[0].get(source_attribute) if sections else None
    return ParsedFile(units, render, source_language)


def _find_source(unit: Element) -> _XliffSource | None:
    """Return the unit's <seg-source>, or else its <source>. Returns None if that is empty."""
    elements = unit.findall("{*}seg-source") or unit.findall("{*}source")
    if not elements:
        return None
    element = elements[-1]
    match = _TAGS_AND_CONTENT.match(etree.tostring(element, encoding="unicode", with_tail=False))
    if not match:
        return None
    return _XliffSource(element, start_tag=match[1], content=match[2], end_tag=match[3])


def _needs_translation(unit: Element, keeps_targets: bool) -> bool:
    if not _is_translatable(unit):
        return False
    target = unit.find("{*}target")
    if target is None or not keeps_targets:
        return True
    if len(target) == 0 and not (target.text or "").strip():
        return True
    # Some tools start each target as a copy of its source.
    sources = unit.findall("{*}source") or unit.findall("{*}seg-source")
    is_copy = list(target.itertext()) == list(sources[0].itertext())
    is_unfinished = target.get("state") in _UNFINISHED_STATES or unit.get("state") == "initial"
    return is_copy and is_unfinished


def _is_translatable(unit: Element) -> bool:
    """Follow the nearest `translate` attribute, on the unit or above it."""
    for element in (unit, *unit.iterancestors()):
        if value := element.get("translate"):
            return value != "no"
    return True


def _set_target(source: Element, target: Element, is_version_1: bool) -> None:
    """Make `target`, which is a translated copy of `source`, the <target> of its unit."""
    unit = source.getparent()
    assert unit is not None
    target.tag = etree.QName(etree.QName(source).namespace, "target").text
    target.attrib.pop(_XML_LANG, "")
    if is_version_1:
        target.set("state", "needs-review-translation")
        target.set("state-qualifier", "mt-suggestion")
        unit.attrib.pop("approved", "")
    else:
        unit.set("state", "translated")
        unit.set("subState", "seqserve:needs-review")

    old_target = unit.find("{*}target")
    if old_target is not None:
        target.tail = old_target.tail
        unit.replace(old_target, target)
    else:
        unit.insert(unit.index(source) + 1, target)
        # Indent the target as the unit's first child is indented.
        target.tail = source.tail
        source.tail = unit.text


def _line(element: Element) -> int:
    return cast(int, element.sourceline)
