"""Word's documents: the body, tables, headers, footers, notes, comments and text boxes.

A paragraph goes to the model as XML. <g> is round what has another format, or is a link, and <x/>
stands for anything that is not text. The paragraph is then built again from the answer.
"""

import copy
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from html import escape
from itertools import groupby
from typing import NamedTuple

from lxml import etree

from seqserve.translation.files.base import (
    MAX_INFLATED_BYTES,
    Document,
    DocumentError,
    Languages,
    Unit,
    parse_xml,
)

Element = etree._Element
_PARTS = re.compile(r"word/(?:document|header|footer|footnotes|endnotes|comments|styles)\d*\.xml")
_CONTAINERS = ("hyperlink", "ins", "moveTo", "smartTag", "dir", "bdo")
_DROPPED = ("proofErr", "lastRenderedPageBreak")  # Word works them out again
_PROPERTIES = ("pPr", "rPr", "smartTagPr")
_BREAKS = ("br", "cr", "ptab", "tab")
_AS_TEXT = {"noBreakHyphen": "\u2011", "softHyphen": "\u00ad"}
_SPACE = "{http://www.w3.org/XML/1998/namespace}space"


def read(data: bytes, languages: Languages, encoding: str) -> Document:
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        if sum(entry.file_size for entry in archive.infolist()) > MAX_INFLATED_BYTES:
            raise DocumentError(f"it inflates to over {MAX_INFLATED_BYTES >> 20} MiB")
        files = {name: archive.read(name) for name in archive.namelist()}
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError):
        raise DocumentError("it is not a Word document, or it has a password") from None
    if not any(name.startswith("word/document") for name in files):
        raise DocumentError("it is not a Word document: it has no word/document.xml")
    parts = {name: _parse(name, files[name]) for name in files if _PARTS.fullmatch(name)}
    elements = [own for part in parts.values() for own in part.iter(f"{_prefix(part)}p")]
    paragraphs = [_Paragraph(element) for element in elements]

    def render(answers: list[str]) -> bytes:
        for paragraph, answer in zip(paragraphs, answers, strict=True):
            paragraph.rebuild(answer)
        for name, part in parts.items():
            for language in part.iter(f"{_prefix(part)}lang"):  # for the spelling checker
                language.set(f"{_prefix(part)}val", languages.target)
            files[name] = etree.tostring(part, encoding="UTF-8", standalone=True)
        with zipfile.ZipFile(output := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as written:
            for name, content in files.items():
                written.writestr(name, content)
        return output.getvalue()

    # Its lines mean nothing, so a warning has the paragraph's number.
    units = [
        Unit(one.text, at, "xml", splitting_tags=("br",)) for at, one in enumerate(paragraphs, 1)
    ]
    return Document(units, render)


def _parse(name: str, data: bytes) -> Element:
    try:
        return parse_xml(data)
    except DocumentError as error:
        raise DocumentError(f"{name}, {error}") from None


def _prefix(element: Element) -> str:
    return f"{{{etree.QName(element).namespace}}}"


def _name(element: Element) -> str:
    return etree.QName(element).localname if isinstance(element.tag, str) else ""


class _Atom(NamedTuple):
    """Some text, or something else, of a run or between runs."""

    properties: Element | None  # of its run
    text: str = ""
    element: Element | None = None
    is_in_run: bool = True

    @property
    def style(self) -> tuple[bytes, ...]:
        own = () if self.properties is None else self.properties
        return tuple(etree.tostring(one) for one in own if _name(one) not in ("lang", "noProof"))

    @property
    def field_part(self) -> str | None:
        if self.element is None or _name(self.element) != "fldChar":
            return None
        return self.element.get(f"{_prefix(self.element)}fldCharType")


class _Pair(NamedTuple):
    """What a <g> stands for."""

    properties: Element | None = None
    container: Element | None = None
    field: tuple[list[_Atom], list[_Atom]] | None = None  # before a link's text, and after it


class _Paragraph:
    def __init__(self, element: Element) -> None:
        self._element, self._prefix = element, _prefix(element)
        self._pairs: list[_Pair] = []
        self._kept: list[list[_Atom]] = []
        self._properties, self.text = self._read(list(_atoms(element)))

    def rebuild(self, answer: str) -> None:
        if answer != self.text:
            _empty(self._element)
            self._write(self._element, parse_xml(f"<p>{answer}</p>"), self._properties)

    def _read(self, atoms: list[_Atom]) -> tuple[Element | None, str]:
        """Their commonest format, and their XML."""
        sizes = Counter[tuple[bytes, ...]]()
        for atom in atoms:
            sizes[atom.style] += len(atom.text)
        usual = max(atoms, key=lambda atom: sizes[atom.style], default=_Atom(None))
        parts: list[str] = []
        for style, group in groupby(_fields(atoms), lambda own: own[0].text and (own[0].style,)):
            if not style:
                parts += map(self._other, group)
                continue
            texts = [own[0] for own in group]
            text = escape("".join(atom.text for atom in texts), quote=False)
            is_usual = style == (usual.style,)
            parts.append(text if is_usual else self._pair(_Pair(texts[0].properties), text))
        return usual.properties, "".join(parts)

    def _other(self, atoms: list[_Atom]) -> str:
        first, parts = atoms[0].element, [atom.field_part for atom in atoms]
        assert first is not None
        if (content := _content(first)) is not None:
            properties, text = self._read(list(_atoms(content)))
            return self._pair(_Pair(properties, first), text)
        codes = (atom.element.text or "" for atom in atoms if atom.element is not None)
        if parts.count("separate") == 1 and "".join(codes).split()[:1] == ["HYPERLINK"]:
            shown = parts.index("separate") + 1
            properties, text = self._read(atoms[shown:-1])
            return self._pair(_Pair(properties, None, (atoms[:shown], atoms[-1:])), text)
        self._kept.append(atoms)
        # A field or a bookmark that goes on in another paragraph keeps its order.
        is_half = len(atoms) == 1 and (parts[0] or re.search("instrText|Start$|End$", _name(first)))
        name = "br" if _name(first) in _BREAKS else "bx" if is_half else "x"
        return f'<{name} id="{len(self._kept) - 1}"/>'

    def _pair(self, pair: _Pair, text: str) -> str:
        self._pairs.append(pair)
        return f'<g id="{len(self._pairs) - 1}">{text}</g>'

    def _write(self, parent: Element, answer: Element, properties: Element | None) -> None:
        self._add(parent, [_Atom(properties, answer.text or "")])
        for tag in answer:
            number = int(tag.attrib["id"])
            if tag.tag != "g":
                self._add(parent, self._kept[number])
            else:
                own, container, field = self._pairs[number]
                content = None if container is None else _content(container)
                parent.extend([] if container is None else [container])
                self._add(parent, field[0] if field else [])
                self._write(parent if content is None else _empty(content), tag, own)
                self._add(parent, field[1] if field else [])
            self._add(parent, [_Atom(properties, tag.tail or "")])

    def _add(self, parent: Element, atoms: list[_Atom]) -> None:
        for properties, text, element, is_in_run in atoms:
            if text:
                element = etree.Element(f"{self._prefix}t", {_SPACE: "preserve"})
                element.text = text
            if element is not None:
                run = etree.SubElement(parent, f"{self._prefix}r") if is_in_run else parent
                run.extend([element] if properties is None else [copy.copy(properties), element])


def _content(element: Element) -> Element | None:
    """The parent of the runs in a link, an insertion or a content control."""
    return element if _name(element) in _CONTAINERS else element.find("{*}sdtContent")


def _atoms(parent: Element) -> Iterator[_Atom]:
    for child in parent:
        if _name(child) == "r":
            properties = child.find("{*}rPr")
            for part in child:
                if text := part.text if _name(part) == "t" else _AS_TEXT.get(_name(part)):
                    yield _Atom(properties, text.replace("\n", " "))
                elif _name(part) not in ("t", *_DROPPED, *_PROPERTIES):
                    yield _Atom(properties, element=part)
        elif _name(child) not in (*_DROPPED, *_PROPERTIES):
            yield _Atom(None, element=child, is_in_run=False)


def _fields(atoms: list[_Atom]) -> Iterable[list[_Atom]]:
    """Each by itself, but those of a field that ends in this paragraph are together."""
    found: list[list[_Atom]] = []
    starts: list[int] = []
    for atom in atoms:
        starts += [len(found)] * (atom.field_part == "begin")
        found.append([atom])
        if atom.field_part == "end" and starts:
            start = starts.pop()
            found[start:] = [[one for own in found[start:] for one in own]]
    return found


def _empty(element: Element) -> Element:
    element[:] = [child for child in element if _name(child) in _PROPERTIES]
    return element
