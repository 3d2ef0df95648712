"""The glossary of a request: its own terms, or one of the `glossaries` setting."""

from pathlib import Path
from weakref import WeakValueDictionary

from seqserve.contract.errors import StartError
from seqserve.formats.glossary_file import read_glossary
from seqserve.formats.model_folder import files_of
from seqserve.request.errors import invalid
from seqserve.settings import Settings
from seqserve.text.languages import LanguageTag, parse
from seqserve.translation.glossary import MAX_TERM_CHARS, Glossary, Terms, problem_of

MAX_SENT_TERMS = 10_000

_in_use: WeakValueDictionary[str, Glossary] = WeakValueDictionary()


def load_glossary(path: str | Path, encoding: str | None = None) -> Glossary:
    """Models that name the same file share it. Raises StartError."""
    path = Path(path).expanduser()
    key = repr([path, files_of([str(path)]), encoding])
    if (glossary := _in_use.get(key)) is None:
        rows = read_glossary(path, lambda name: parse(name) is not None, encoding)
        glossary = _in_use[key] = Glossary(rows)
        for name in glossary.columns:
            if any(len(term) > MAX_TERM_CHARS for row in rows for term in row.get(name, ())):
                raise StartError(f"{path} has a term of over {MAX_TERM_CHARS} characters")
    return glossary


class Glossaries:
    def __init__(self, settings: Settings, pairs: list[tuple[str, str]]) -> None:
        """The terms of these pairs are indexed now, and any others at their first request."""
        files = settings.glossaries.items()
        self._named = {name: load_glossary(path, settings.encoding) for name, path in files}
        for glossary in self._named.values():
            for source, target in pairs:
                if terms := glossary.between(LanguageTag(source), LanguageTag(target)):
                    terms.index()

    def find(self, asked: dict[str, str] | str | None) -> Glossary | Terms | None:
        """Raises RequestError."""
        field = "parameters.glossary"
        if isinstance(asked, str):
            if asked not in self._named:
                known = ", ".join(self._named) or "none: see the glossaries setting"
                raise invalid(field, f"is not one that is served. There are {known}")
            return self._named[asked]
        return sent_terms(asked) if asked else None


def sent_terms(entries: dict[str, str]) -> Terms:
    """Raises RequestError."""
    too_many = f"has over {MAX_SENT_TERMS} terms. Put it in the glossaries setting"
    if problem := too_many if len(entries) > MAX_SENT_TERMS else problem_of(entries):
        raise invalid("parameters.glossary", problem)
    return Terms(entries)
