"""Word documents: their body, tables, headers, footers, notes, comments and text boxes.

A .docx file is a zip archive of XML parts. Each paragraph of those parts is one text to translate,
and `docx_paragraph.py` converts it. The other files of the archive are copied as they are.
"""

import io
import re
import zipfile
import zlib

from lxml import etree

from seqserve.translation.files.base import (
    DocumentError,
    FileLanguages,
    ParsedFile,
    TranslationUnit,
    parse_xml,
)
from seqserve.translation.files.docx_paragraph import DocxParagraph, Element, qualified_name

MAX_INFLATED_BYTES = 256 << 20
# The parts that have text. The styles have none, but they name its language.
_TEXT_PARTS = re.compile(
    r"word/(?:document|header|footer|footnotes|endnotes|comments|styles)\d*\.xml"
)


def read(data: bytes, languages: FileLanguages, encoding: str) -> ParsedFile:
    """Return the document's paragraphs, as XML. Raises DocumentError."""
    files = _unzip(data)
    if not any(name.startswith("word/document") for name in files):
        raise DocumentError("it is not a Word document: it has no word/document.xml")
    parts = {name: _parse_part(name, files[name]) for name in files if _TEXT_PARTS.fullmatch(name)}
    paragraphs = [
        DocxParagraph(element)
        for root in parts.values()
        for element in root.iter(qualified_name(root, "p"))
    ]

    descriptions = [
        (picture, name)
        for root in parts.values()
        for picture in root.iter("{*}docPr", "{*}shape")
        for name in ("alt", "descr", "title")
        if picture.get(name)
    ]

    def render(translations: list[str]) -> bytes:
        bound = {
            binding: _words(binding)
            for root in parts.values()
            for binding in root.iter("{*}dataBinding")
        }
        for (picture, name), text in zip(
            descriptions, translations[len(paragraphs) :], strict=True
        ):
            picture.set(name, text)
        for paragraph, translation in zip(paragraphs, translations, strict=False):
            paragraph.rebuild(translation)
        # On opening, Word would put the untranslated property back into a control that is bound.
        for binding, words in bound.items():
            if _words(binding) != words and (properties := binding.getparent()) is not None:
                properties.remove(binding)
        for name, root in parts.items():
            for language in root.iter(qualified_name(root, "lang")):  # for the spelling checker
                language.set(qualified_name(root, "val"), languages.target)
            files[name] = etree.tostring(root, encoding="UTF-8", standalone=True)
        return _zip(files)

    # The XML's lines mean nothing to a reader, so a warning has the paragraph's number instead.
    units = [
        TranslationUnit(paragraph.text, line=number, text_format="xml", splitting_tags=("br",))
        for number, paragraph in enumerate(paragraphs, 1)
    ]
    units += [TranslationUnit(picture.get(name, ""), line=1) for picture, name in descriptions]
    return ParsedFile(units, render)


def _words(binding: Element) -> list[object]:
    """Return the text of the content control that has this binding."""
    return [text for control in binding.iterancestors("{*}sdt") for text in control.itertext()]


def _unzip(data: bytes) -> dict[str, bytes]:
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        if sum(entry.file_size for entry in archive.infolist()) > MAX_INFLATED_BYTES:
            raise DocumentError(f"it inflates to over {MAX_INFLATED_BYTES >> 20} MiB")
        return {name: archive.read(name) for name in archive.namelist()}
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError):
        raise DocumentError("it is not a Word document, or it has a password") from None


def _zip(files: dict[str, bytes]) -> bytes:
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return output.getvalue()


def _parse_part(name: str, data: bytes) -> Element:
    try:
        return parse_xml(data)
    except DocumentError as error:
        raise DocumentError(f"{name}, {error}") from None
