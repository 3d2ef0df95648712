"""XLIFF 1.2 and 2. A source's inline elements go to the model as XML, and come back in a target."""

import re
from typing import cast

from lxml import etree

from seqserve.translation.files.base import (
    Document,
    DocumentError,
    Languages,
    Unit,
    is_language,
    parse_xml,
)

Element = etree._Element
_CODE = ("bpt", "ept", "it", "ph")  # their content is the original file's markup
_UNFINISHED = ("new", "needs-translation")
_OUTER = re.compile(r"(<[^>]*>)(.*)(</[^>]*>)", re.S)


def read(data: bytes, languages: Languages, encoding: str) -> Document:
    """A file in another target language keeps none of its targets."""
    root = parse_xml(data)
    if etree.QName(root).localname != "xliff":
        raise DocumentError("its root is not <xliff>", _line(root))
    is_old = not root.get("version", "1").startswith("2")
    names = ("source-language", "target-language") if is_old else ("srcLang", "trgLang")
    sources: list[Element] = []
    parts = root.findall("{*}file") if is_old else [root]
    for part in parts:
        keeps = not part.get(names[1]) or is_language(part.get(names[1]), languages.target)
        part.set(names[1], (keeps and part.get(names[1])) or languages.target)
        for unit in part.iter("{*}trans-unit" if is_old else "{*}segment"):
            found = [*unit.findall("{*}source"), *unit.findall("{*}seg-source")]
            if found and _is_wanted(unit, keeps) and _OUTER.match(_written(found[-1])):
                sources.append(found[-1])
    split = [_OUTER.findall(_written(source))[0] for source in sources]

    def render(answers: list[str]) -> bytes:
        for source, (opening, _, closing), answer in zip(sources, split, answers, strict=True):
            _set_target(source, parse_xml(opening + answer + closing), is_old)
        whole = etree.tostring(root.getroottree(), encoding="UTF-8", xml_declaration=True)
        return whole + b"\n"

    units = [
        Unit(inner, _line(source), "xml", _CODE, is_message=True)
        for source, (_, inner, _) in zip(sources, split, strict=True)
    ]
    return Document(units, render, parts[0].get(names[0]) if parts else None)


def _line(element: Element) -> int:
    return cast(int, element.sourceline)


def _written(source: Element) -> str:
    return etree.tostring(source, encoding="unicode", with_tail=False)


def _is_wanted(unit: Element, keeps: bool) -> bool:
    says = (own.get("translate") for own in (unit, *unit.iterancestors()))
    if next(filter(None, says), "yes") == "no":
        return False
    target = unit.find("{*}target")
    if target is None or not keeps or not (len(target) or (target.text or "").strip()):
        return True
    is_copy = [*target.itertext()] == [*unit.findall("{*}source")[0].itertext()]
    return is_copy and (target.get("state") in _UNFINISHED or unit.get("state") == "initial")


def _set_target(source: Element, target: Element, is_old: bool) -> None:
    unit = source.getparent()
    assert unit is not None
    target.tag = etree.QName(etree.QName(source).namespace, "target").text
    target.attrib.pop("{http://www.w3.org/XML/1998/namespace}lang", "")
    if is_old:
        target.set("state", "needs-review-translation")
        target.set("state-qualifier", "mt-suggestion")
        unit.attrib.pop("approved", "")
    else:
        unit.set("state", "translated")
        unit.set("subState", "seqserve:needs-review")
    if (old := unit.find("{*}target")) is not None:
        target.tail = old.tail
        unit.replace(old, target)
    else:
        unit.insert(unit.index(source) + 1, target)
        target.tail, source.tail = source.tail, unit.text
