"""Converts a paragraph of a Word document to simple XML, and builds it again from a translation.

Word stores a paragraph as runs, each with its own formatting, and often splits one word among
several. The simple XML has the text in the paragraph's commonest formatting as plain text:

    I have <g id="0">read</g> the <g id="1">book</g>.<x id="0"/>

- <g> is around text that has other formatting, or is in a link, an insertion or the like.
- <br/> stands for a line break or a tab.
- <bx/> stands for one end of something that spans text, such as a bookmark, and keeps its order.
- <x/> stands for anything else that is not text, such as a picture.
"""

import copy
import re
from collections import Counter
from collections.abc import Iterator
from html import escape
from itertools import chain, groupby
from typing import NamedTuple

from lxml import etree

from seqserve.translation.files.base import parse_xml

Element = etree._Element
_Style = tuple[bytes, ...]  # a run's formatting, in a form that can be compared

_CONTAINERS = ("bdo", "customXml", "dir", "hyperlink", "ins", "moveTo", "smartTag")  # of runs
_FIELDS_WITH_TEXT = (["HYPERLINK"], ["REF"])  # what other fields show, Word works out
_PROPERTIES = ("pPr", "rPr", "smartTagPr", "customXmlPr", "fldData")
_RECOMPUTED = ("proofErr", "lastRenderedPageBreak")  # dropped, as Word works them out again
_PROOFING_PROPERTIES = ("lang", "noProof")  # these do not change how text looks
_BREAKS = ("br", "cr", "ptab", "tab")
_CHARACTERS = {"noBreakHyphen": "\u2011", "softHyphen": "\u00ad"}
# A field's instruction, deleted text, or an element such as bookmarkStart or commentRangeEnd.
_RANGE_MARKER = re.compile("instrText|^del$|^moveFrom$|Start$|End$")
_XML_SPACE = "{http://www.w3.org/XML/1998/namespace}space"


def qualified_name(element: Element, name: str) -> str:
    """Return `name` in the namespace of `element`, as lxml writes that."""
    return f"{{{etree.QName(element).namespace}}}{name}"


class _Atom(NamedTuple):
    """The smallest piece of a paragraph: either a run's text, or one element that is not text."""

    properties: Element | None  # the <w:rPr> of its run
    text: str = ""
    element: Element | None = None
    is_in_run: bool = True

    @property
    def style(self) -> _Style:
        if self.properties is None:
            return ()
        return tuple(
            etree.tostring(child)
            for child in self.properties
            if _local_name(child) not in _PROOFING_PROPERTIES
        )

    @property
    def field_marker(self) -> str | None:
        """Which marker of a field it is, if any: "begin", "separate" or "end".

        A field has its instruction between the first two, and the text that it shows after that.
        """
        if self.element is None or _local_name(self.element) != "fldChar":
            return None
        return self.element.get(qualified_name(self.element, "fldCharType"))


class _Wrapper(NamedTuple):
    """What a <g> stands for."""

    properties: Element | None  # the formatting of the text in it
    container: Element | None = None  # the link or other element that holds the text
    # For a link that is written as a field, the field's atoms on each side of its text.
    before: tuple[_Atom, ...] = ()
    after: tuple[_Atom, ...] = ()


class DocxParagraph:
    """A <w:p> element, with its simple XML as `text`."""

    def __init__(self, element: Element) -> None:
        self._element = element
        self._run_tag = qualified_name(element, "r")
        self._text_tag = qualified_name(element, "t")
        self._wrappers: list[_Wrapper] = []  # by the id of a <g>
        self._kept_atoms: list[list[_Atom]] = []  # by the id of any other tag
        self._properties, self.text = self._read(list(_atoms(element)))

    def rebuild(self, translation: str) -> None:
        """Replace the paragraph's content with what a translation of `text` stands for."""
        if translation != self.text:
            _clear(self._element)
            self._write(self._element, parse_xml(f"<p>{translation}</p>"), self._properties)

    def _read(self, atoms: list[_Atom]) -> tuple[Element | None, str]:
        """Return the formatting that most of the atoms' text has, and their simple XML."""
        chars_by_style = Counter[_Style]()
        for atom in atoms:
            chars_by_style[atom.style] += len(atom.text)
        commonest = max(atoms, key=lambda atom: chars_by_style[atom.style], default=_Atom(None))

        pieces: list[str] = []
        for style, groups in groupby(_group_fields(atoms), key=_text_style):
            if style is None:
                pieces += map(self._read_non_text, groups)
                continue
            text_atoms = list(chain.from_iterable(groups))
            text = escape("".join(atom.text for atom in text_atoms), quote=False)
            if style != commonest.style:
                text = self._wrap(text, _Wrapper(text_atoms[0].properties))
            pieces.append(text)
        return commonest.properties, "".join(pieces)

    def _read_non_text(self, atoms: list[_Atom]) -> str:
        """Return the simple XML for one element that is not text, or for a whole field."""
        element = atoms[0].element
        assert element is not None
        content = _content_of(element)
        if content is not None:
            properties, text = self._read(list(_atoms(content)))
            return self._wrap(text, _Wrapper(properties, container=element))

        markers = [atom.field_marker for atom in atoms]
        if markers.count("separate") == 1 and _is_field_with_text(atoms):
            text_start = markers.index("separate") + 1
            properties, text = self._read(atoms[text_start:-1])
            wrapper = _Wrapper(properties, before=tuple(atoms[:text_start]), after=(atoms[-1],))
            return self._wrap(text, wrapper)

        name = _local_name(element)
        if name in _BREAKS:
            tag = "br"
        elif len(atoms) == 1 and (markers[0] or _RANGE_MARKER.search(name)):
            tag = "bx"  # its field or bookmark may go on in another paragraph
        else:
            tag = "x"
        self._kept_atoms.append(atoms)
        return f'<{tag} id="{len(self._kept_atoms) - 1}"/>'

    def _wrap(self, text: str, wrapper: _Wrapper) -> str:
        self._wrappers.append(wrapper)
        return f'<g id="{len(self._wrappers) - 1}">{text}</g>'

    def _write(self, parent: Element, translation: Element, properties: Element | None) -> None:
        """Append to `parent` what the content of an element of the simple XML stands for."""
        self._append(parent, _Atom(properties, translation.text or ""))
        for child in translation:
            id_ = int(child.attrib["id"])
            if child.tag == "g":
                self._write_wrapped(parent, child, self._wrappers[id_])
            else:
                for atom in self._kept_atoms[id_]:
                    self._append(parent, atom)
            self._append(parent, _Atom(properties, child.tail or ""))

    def _write_wrapped(self, parent: Element, translation: Element, wrapper: _Wrapper) -> None:
        if wrapper.container is not None:
            content = _content_of(wrapper.container)
            assert content is not None
            parent.append(wrapper.container)
            _clear(content)
            self._write(content, translation, wrapper.properties)
            return
        for atom in wrapper.before:
            self._append(parent, atom)
        self._write(parent, translation, wrapper.properties)
        for atom in wrapper.after:
            self._append(parent, atom)

    def _append(self, parent: Element, atom: _Atom) -> None:
        """Append an atom, in a new run if it belongs in one. Empty text appends nothing."""
        element = atom.element
        if atom.text:
            element = etree.Element(self._text_tag, {_XML_SPACE: "preserve"})
            element.text = atom.text
        if element is None:
            return
        if atom.is_in_run:
            parent = etree.SubElement(parent, self._run_tag)
        if atom.properties is not None:
            parent.append(copy.copy(atom.properties))
        parent.append(element)


def _atoms(parent: Element) -> Iterator[_Atom]:
    """Yield the atoms of a paragraph, or of a container in one."""
    for child in parent:
        name = _local_name(child)
        if name == "r":
            yield from _atoms_of_run(child)
        elif name not in _RECOMPUTED and name not in _PROPERTIES:
            yield _Atom(None, element=child, is_in_run=False)


def _atoms_of_run(run: Element) -> Iterator[_Atom]:
    properties = run.find("{*}rPr")
    for child in run:
        name = _local_name(child)
        if name == "t":
            if child.text:
                yield _Atom(properties, child.text.replace("\n", " "))
        elif name in _CHARACTERS:
            yield _Atom(properties, _CHARACTERS[name])
        elif name not in _RECOMPUTED and name not in _PROPERTIES:
            yield _Atom(properties, element=child)


def _group_fields(atoms: list[_Atom]) -> list[list[_Atom]]:
    """Group the atoms of each field that both begins and ends here. Any other atom is alone."""
    groups: list[list[_Atom]] = []
    open_fields: list[int] = []  # the index in `groups` at which each began
    for atom in atoms:
        marker = atom.field_marker
        if marker == "begin":
            open_fields.append(len(groups))
        groups.append([atom])
        if marker == "end" and open_fields:
            start = open_fields.pop()
            groups[start:] = [list(chain.from_iterable(groups[start:]))]
    return groups


def _text_style(group: list[_Atom]) -> _Style | None:
    """Return the style of a group that is text, and None for any other."""
    return group[0].style if group[0].text else None


def _is_field_with_text(atoms: list[_Atom]) -> bool:
    instruction = "".join(atom.element.text or "" for atom in atoms if atom.element is not None)
    return instruction.split()[:1] in _FIELDS_WITH_TEXT


def _content_of(element: Element) -> Element | None:
    """Return the parent of the runs in a link, an insertion or a content control, or else None."""
    if _local_name(element) == "fldSimple":
        instruction = element.get(qualified_name(element, "instr"), "")
        return element if instruction.split()[:1] in _FIELDS_WITH_TEXT else None
    return element if _local_name(element) in _CONTAINERS else element.find("{*}sdtContent")


def _clear(element: Element) -> None:
    """Remove all of the element's children except its properties."""
    element[:] = [child for child in element if _local_name(child) in _PROPERTIES]


def _local_name(element: Element) -> str:
    """Return the element's name without its namespace. A comment has the empty name."""
    return etree.QName(element).localname if isinstance(element.tag, str) else ""
