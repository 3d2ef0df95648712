"""A glossary as CSV, TSV or a workbook, with a column for each language, or as TBX."""

from collections.abc import Callable, Iterator
from pathlib import Path
from xml.etree import ElementTree

from seqserve.contract.errors import StartError
from seqserve.formats.tables import open_text, suffix, table_rows

Row = dict[str, list[str]]  # terms by their language, the preferred one first

_LANG = "{http://www.w3.org/XML/1998/namespace}lang"


def read_glossary(
    path: Path, is_language: Callable[[str], bool], encoding: str | None
) -> list[Row]:
    """Raises StartError."""
    try:
        if suffix(path) in (".tbx", ".xml"):
            return list(_concepts(ElementTree.parse(path).getroot()))
        return list(_rows(path, is_language, encoding))
    except (OSError, ElementTree.ParseError, StartError) as error:
        raise StartError(f"Cannot read the glossary {path}: {error}") from None


def _rows(path: Path, is_language: Callable[[str], bool], encoding: str | None) -> Iterator[Row]:
    def is_header(keys: set[str]) -> bool:
        return sum(map(is_language, keys - {"id"})) >= 2

    with open_text(path, encoding) as file:
        for row in table_rows(file, is_header, "a column for each language, such as en,de"):
            if row.problem:
                raise StartError(f"line {row.line}: {row.problem}")
            yield {name: [_term(cell)] for name, cell in row.cells.items() if cell.strip()}


def _concepts(root: ElementTree.Element) -> Iterator[Row]:
    """TBX 2 and 3 differ only in their elements' names."""
    concepts = [*root.iterfind(".//{*}termEntry"), *root.iterfind(".//{*}conceptEntry")]
    if not concepts:
        raise StartError("it has no termEntry or conceptEntry")
    for concept in concepts:
        languages = [one for one in concept if one.get(_LANG)]
        yield {one.attrib[_LANG]: terms for one in languages if (terms := _ranked(one))}


def _ranked(language: ElementTree.Element) -> list[str]:
    found = []
    for section in language:
        notes = " ".join(note.text or "" for note in section.iterfind(".//{*}termNote"))
        rank = ("deprecated" in notes or "superseded" in notes) - ("preferred" in notes)
        terms = ("".join(term.itertext()) for term in section.iterfind(".//{*}term"))
        found += [(rank, _term(term)) for term in terms if term.strip()]
    return [term for _, term in sorted(found, key=lambda one: one[0])]


def _term(cell: str) -> str:
    return " ".join(cell.split())
