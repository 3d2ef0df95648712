"""Reads and writes a dictionary's entries as DeepL's API carries them, in TSV or CSV.

There is no header. Each row has a source term and its translation. A row of CSV may add the codes
of its two languages, and is skipped if they are not the dictionary's.
"""

import csv
import io

from seqserve.api.deepl.shapes import Dictionary, language_pair
from seqserve.api.uploads.glossaries import Entries
from seqserve.request.errors import InvalidRequestError, invalid
from seqserve.translation.glossary.terms import problem_with_entries


def parse_into(entries: Entries, dictionary: Dictionary) -> None:
    """Add the dictionary's rows to `entries`. Raises InvalidRequestError, naming any bad row."""
    lines = io.StringIO(dictionary.entries.removeprefix("\ufeff"), newline="")
    is_csv = dictionary.entries_format == "csv"
    rows = csv.reader(lines, strict=True) if is_csv else (line.split("\t") for line in lines)
    row_number = 1
    try:
        for row in rows:
            _add_row(entries, [cell.strip() for cell in row], dictionary)
            row_number += 1
    except csv.Error:
        raise invalid("entries", f"have a stray quotation mark, at row {row_number}") from None
    except ValueError as error:
        message = f"Row {row_number} of entries {error}."
        raise InvalidRequestError(message, [{"field": "entries"}]) from None
    if not entries:
        raise invalid("entries", "is empty")


def _add_row(entries: Entries, cells: list[str], dictionary: Dictionary) -> None:
    """Add one row's entry, if it has one. Raises ValueError, which says what is wrong with it."""
    if not any(cells):
        return
    is_csv = dictionary.entries_format == "csv"
    if is_csv and len(cells) == 4:
        term, translation, source_language, target_language = cells
        if language_pair(source_language, target_language) != dictionary.pair:
            return
    elif len(cells) == 2:
        term, translation = cells
    else:
        raise ValueError(f"should have two terms, and a {'comma' if is_csv else 'tab'}")
    if problem := problem_with_entries({term: translation}):
        raise ValueError(problem)
    if entries.get(term, translation) != translation:
        raise ValueError("gives an earlier term another translation")
    entries[term] = translation


def format_tsv(entries: Entries) -> str:
    """Return the entries as TSV, with no line break after the last."""
    return "\n".join(f"{term}\t{translation}" for term, translation in entries.items())
