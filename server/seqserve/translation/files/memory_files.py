"""Reads the finished translations in a gettext catalog, an XLIFF file or a TMX file."""

import html
from collections.abc import Iterator
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

from lxml import etree

from seqserve.translation.files import po, xliff
from seqserve.translation.files.base import DocumentError, decode_xml
from seqserve.translation.files.inline_xml import InlineXml
from seqserve.translation.message.tokens import with_numbered_arguments

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"


class MemoryUnit(NamedTuple):
    """A text and its translation."""

    source_language: str  # empty if the file does not say
    target_language: str
    text: str
    translation: str
    plural_count: int | None = None  # if it is one form of a plural
    line: int = 0
    is_variant: bool = False  # another way to write the unit before it


def read_memory(path: Path, encoding: str | None) -> Iterator[MemoryUnit]:
    """Yield a file's units, but none that awaits review. Raises DocumentError or OSError."""
    suffix = path.suffix.lower()
    if suffix == ".po":
        return _gettext_units(path.read_bytes(), encoding or "utf-8")
    if suffix in (".xlf", ".xliff"):
        return _xliff_units(decode_xml(path.read_bytes()))
    if suffix == ".tmx":
        return _tmx_units(path)
    raise DocumentError("a memory's name should end in .po, .tmx, .xlf or .xliff")


def _gettext_units(data: bytes, encoding: str) -> Iterator[MemoryUnit]:
    language, pairs = po.finished_translations(data, encoding)
    if not language:
        raise DocumentError("it has no Language header")
    for unit, translation in pairs:
        yield MemoryUnit("", language, unit.text, translation, unit.plural_count, unit.line)
        if unit.may_number and (numbered := with_numbered_arguments(unit.text)) != unit.text:
            translation = with_numbered_arguments(translation)
            yield MemoryUnit(
                "", language, numbered, translation, unit.plural_count, is_variant=True
            )


def _xliff_units(text: str) -> Iterator[MemoryUnit]:
    outline, segments = xliff.parse_segments(text)
    for segment in segments:
        awaits_review = segment.state.startswith(("needs-", "seqserve:"))
        is_approved = segment.element.attributes.get("approved") == "yes"
        if segment.target and segment.entry.message and (is_approved or not awaits_review):
            languages = [
                segment.section.attributes.get(name) for name in segment.language_attributes
            ]
            if not languages[1]:
                raise DocumentError("it names no target language")
            source, target = (
                text[element.content_start : element.content_end]
                for element in (segment.source, segment.target)
            )
            line = outline.line_of(segment.entry)
            yield from _in_both_forms(languages[0] or "", languages[1], source, target, line)


def _tmx_units(path: Path) -> Iterator[MemoryUnit]:
    source_language = ""
    try:
        with path.open("rb") as file:
            for _, element in etree.iterparse(
                file, tag=("{*}header", "{*}tu"), resolve_entities=False
            ):
                if element.tag.endswith("header"):
                    source_language = element.get("srclang", "").lower()
                    continue
                variants = [
                    (variant.get(_XML_LANG) or variant.get("lang") or "", _content(segment))
                    for variant in element
                    for segment in variant
                    if str(segment.tag).endswith("seg")
                ]
                for (source, text), (target, translation) in permutations(variants, 2):
                    if len(variants) == 2 or source_language in ("", "*all*", source.lower()):
                        line = element.sourceline or 0
                        yield from _in_both_forms(source, target, text, translation, line)
                element.clear()
                while element.getprevious() is not None:
                    del element.getparent()[0]
    except etree.XMLSyntaxError as error:
        raise DocumentError(error.msg.partition(", line ")[0], error.lineno) from None


def _content(element: "etree._Element") -> str:
    children = (etree.tostring(child, encoding="unicode") for child in element)
    return html.escape(element.text or "", quote=False) + "".join(children)


def _in_both_forms(
    source: str, target: str, text: str, translation: str, line: int
) -> Iterator[MemoryUnit]:
    """A caller may send XML as it is, and a file's units are messages."""
    message = InlineXml(text).message
    yield MemoryUnit(source, target, message, InlineXml(translation).message, line=line)
    if message != text:
        yield MemoryUnit(source, target, text, translation, is_variant=True)
