"""Reads a glossary file: TBX, or a CSV, TSV or workbook that has a column for each language."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from xml.etree import ElementTree

from seqserve.contract.errors import StartError
from seqserve.formats.tables import format_suffix, open_text, table_rows

Concept = dict[str, list[str]]  # one entry's terms by language, with the preferred term first

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
# A status is an element of its own or the type of a note, by the dialect of TBX.
_STATUS = re.compile("(?i)status|normativeAuthorization")
_NOT_TO_BE_USED = re.compile("deprecated|superseded|obsolete|not ?recommended|forbidden")


def read_glossary(
    path: Path, is_language: Callable[[str], bool], encoding: str | None
) -> list[Concept]:
    """Return the glossary's entries. Raises StartError if the file cannot be read.

    A table's header is a row in which `is_language` is true of at least two cells.
    """
    try:
        if format_suffix(path) in (".tbx", ".xml"):
            return list(_read_tbx(path))
        return list(_read_table(path, is_language, encoding))
    except (OSError, ElementTree.ParseError, StartError) as error:
        raise StartError(f"Cannot read the glossary {path}: {error}") from None


def _read_table(
    path: Path, is_language: Callable[[str], bool], encoding: str | None
) -> Iterator[Concept]:
    def is_header(columns: set[str]) -> bool:
        # "id" is the code of Indonesian, but it is also a usual name for a column of keys.
        return sum(map(is_language, columns - {"id"})) >= 2

    with open_text(path, encoding) as file:
        for row in table_rows(file, is_header, "a column for each language, such as en,de"):
            if row.problem:
                raise StartError(f"line {row.line}: {row.problem}")
            yield {
                column: [_collapse_spaces(cell)]
                for column, cell in row.cells.items()
                if cell.strip()
            }


def _read_tbx(path: Path) -> Iterator[Concept]:
    root = ElementTree.parse(path).getroot()
    # TBX 2 and TBX 3 differ only in the names of their elements.
    entries = [*root.iterfind(".//{*}termEntry"), *root.iterfind(".//{*}conceptEntry")]
    if not entries:
        raise StartError("it has no termEntry or conceptEntry")
    for entry in entries:
        concept: Concept = {}
        for section in entry:
            language = section.get(_XML_LANG)
            if language and (terms := _terms_by_preference(section)):
                concept[language] = terms
        yield concept


def _terms_by_preference(language_section: ElementTree.Element) -> list[str]:
    """A deprecated term is recognised and never written, so an empty one may have to come first."""
    terms: list[str] = []
    for term_section in sorted(language_section, key=_preference_rank):
        for term in term_section.iterfind(".//{*}term"):
            if text := _collapse_spaces("".join(term.itertext())):
                if not terms and _preference_rank(term_section) > 0:
                    terms.append("")
                terms.append(text)
    return terms


def _preference_rank(term_section: ElementTree.Element) -> int:
    """Return a rank by which preferred terms sort first, and deprecated ones last."""
    statuses = " ".join(
        (element.text or "").lower()
        for element in term_section.iter()
        if _STATUS.search(element.get("type") or element.tag)
    )
    if _NOT_TO_BE_USED.search(statuses):
        return 1
    return -1 if "preferred" in statuses else 0


def _collapse_spaces(text: str) -> str:
    return " ".join(text.split())
