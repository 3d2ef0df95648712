"""Gets a request's glossary: the terms that it sends, or a file of the `glossaries` setting."""

from pathlib import Path
from weakref import WeakValueDictionary

from seqserve.contract.errors import StartError
from seqserve.formats.glossary_file import read_glossary
from seqserve.formats.model_folder import fingerprint_files
from seqserve.port.language_pairs import LanguagePair
from seqserve.request.errors import InvalidRequestError, invalid
from seqserve.settings import Settings
from seqserve.text.languages import parse_language, tag_of
from seqserve.translation.glossary.terms import (
    MAX_TERM_CHARS,
    Glossary,
    Terms,
    problem_with_entries,
)

MAX_SENT_TERMS = 10_000
_FIELD = "parameters.glossary"

# Models that name the same unchanged file share one copy of it.
_loaded: WeakValueDictionary[str, Glossary] = WeakValueDictionary()


def load_glossary(path: str | Path, encoding: str | None = None) -> Glossary:
    """Return the glossary in a CSV, TSV or TBX file. Raises StartError."""
    path = Path(path).expanduser()
    key = repr([path, fingerprint_files([str(path)]), encoding])
    if (glossary := _loaded.get(key)) is None:
        rows = read_glossary(path, lambda name: parse_language(name) is not None, encoding)
        glossary = _loaded[key] = Glossary(rows)
        for column in glossary.columns:
            if any(len(term) > MAX_TERM_CHARS for row in rows for term in row.get(column, ())):
                raise StartError(f"{path} has a term of over {MAX_TERM_CHARS} characters")
    return glossary


class ServedGlossaries:
    """The files of one model's `glossaries` setting."""

    def __init__(self, settings: Settings, likely_pairs: list[LanguagePair]) -> None:
        """Load the files, and index the terms of these pairs. Others wait for their first use."""
        self._by_name = {
            name: load_glossary(path, settings.encoding)
            for name, path in settings.glossaries.items()
        }
        for glossary in self._by_name.values():
            for source, target in likely_pairs:
                if terms := glossary.between(tag_of(source), tag_of(target)):
                    terms.index()

    def resolve(
        self, parameter: Glossary | Terms | dict[str, str] | str | None
    ) -> Glossary | Terms | None:
        """Return the glossary that the parameter means. Raises RequestError.

        A caller gives a name or terms. The translation APIs and files pass one that is loaded.
        """
        if isinstance(parameter, str):
            if parameter not in self._by_name:
                names = ", ".join(self._by_name) or "none: see the glossaries setting"
                raise invalid(_FIELD, f"is not one that is served. There are {names}")
            return self._by_name[parameter]
        if isinstance(parameter, dict):
            return checked_terms(parameter) if parameter else None
        return parameter


def checked_terms(entries: dict[str, str]) -> Terms:
    """Return the terms that a caller sent. Raises RequestError if they cannot be used."""
    if len(entries) > MAX_SENT_TERMS:
        raise invalid(_FIELD, f"has over {MAX_SENT_TERMS} terms. Put it in the glossaries setting")
    if problem := problem_with_entries(entries):
        raise invalid(_FIELD, problem)
    return Terms(entries)


def missing_column_error() -> InvalidRequestError:
    """Return the error for a request whose own glossary lacks one of its languages."""
    return invalid(_FIELD, "has no column for the source language, or none for the target")
