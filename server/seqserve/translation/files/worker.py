"""Parses and writes files. The front has a helper do this, since a file decides what that costs.

The two sides meet in a folder, so the front never holds more than a few of a file's texts:

    units.jsonl          each distinct text to translate, which `extract` writes
    translations.jsonl   a line for each of those, which the front appends in the same order
    output               the translated file, which `render` writes
"""

import functools
import hashlib
import importlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from seqserve.translation.files.base import (
    MAX_FILE_BYTES,
    DocumentError,
    FileLanguages,
    ParsedFile,
    TranslationUnit,
)
from seqserve.translation.files.parts import Translate, translate_in_parts
from seqserve.translation.files.plurals import assemble_message
from seqserve.translation.files.text_file import read_text_file
from seqserve.translation.markup import ElementRules

UNITS, TRANSLATIONS, OUTPUT = "units.jsonl", "translations.jsonl", "output"

_TEXT_FORMATS = {
    ".txt": "plain",
    ".md": "markdown",
    ".markdown": "markdown",
    ".html": "html",
    ".htm": "html",
}
# The module of this package that reads each other kind. It is imported when it is first needed.
_FORMAT_MODULES = {
    ".po": "po",
    ".pot": "po",
    ".xlf": "xliff",
    ".xliff": "xliff",
    ".docx": "docx",
    ".json": "json_strings",
    ".arb": "json_strings",
    ".srt": "subtitles",
    ".vtt": "subtitles",
}
SUFFIXES = (*_TEXT_FORMATS, *_FORMAT_MODULES)
_SAMPLE_UNITS, _SAMPLE_CHARS = 200, 1000  # that a file's language is detected from, and of each


def suffix_of(name: str) -> str:
    """Return a file name's suffix in lower case. Raises DocumentError if it is not supported."""
    if (suffix := PurePath(name).suffix.lower()) not in SUFFIXES:
        raise DocumentError(f"its name should end in one of {', '.join(SUFFIXES)}")
    return suffix


@dataclass
class SourceFile:
    """A file, and all that decides how it is read. Its fields travel as JSON."""

    path: str
    suffix: str
    source: str | None  # a BCP 47 tag, or None if the language is to be detected
    target: str
    tag_lists: list[list[str]]  # the fields of ElementRules
    encoding: str | None

    def read_bytes(self) -> bytes:
        """Return the file's bytes. Raises DocumentError."""
        try:
            with open(self.path, "rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise DocumentError(f"it cannot be read: {error.strerror}") from None
        if len(data) > MAX_FILE_BYTES:
            raise DocumentError(f"it is over {MAX_FILE_BYTES >> 20} MiB")
        return data

    def parse(self, data: bytes) -> ParsedFile:
        """Parse the file's bytes. Raises DocumentError."""
        if self.suffix in _TEXT_FORMATS:
            rules = ElementRules(*self.tag_lists)
            return read_text_file(data, _TEXT_FORMATS[self.suffix], rules, self.encoding)
        module = importlib.import_module(f"{__package__}.{_FORMAT_MODULES[self.suffix]}")
        languages = FileLanguages(self.source, self.target)
        document: ParsedFile = module.read(data, languages, self.encoding or "utf-8")
        return document

    def translate_unit(self, unit: TranslationUnit, translate: Translate) -> str:
        """Return a unit's translation. `translate` gets each of its texts that has letters."""

        def if_it_has_letters(part: TranslationUnit) -> str:
            return translate(part) if any(map(str.isalpha, part.text)) else part.text

        def in_parts(text: str) -> str:
            rules = ElementRules(*self.tag_lists)
            return translate_in_parts(unit._replace(text=text), rules, if_it_has_letters)

        return assemble_message(unit.text, in_parts) if unit.is_message else in_parts(unit.text)


def _reporting_errors(method: Callable[..., dict[str, Any]]) -> Callable[..., dict[str, Any]]:
    """Return a bad file's `problem`, or the `errno` of a failed write, in place of raising it."""

    @functools.wraps(method)
    def call(self: object, file: dict[str, Any], folder: str, **arguments: Any) -> dict[str, Any]:
        try:
            return method(self, SourceFile(**file), Path(folder), **arguments)
        except DocumentError as error:
            return {"problem": str(error)}
        except RecursionError:
            return {"problem": "its parts are nested too deeply"}
        except OSError as error:
            return {"errno": error.errno}

    return call


class FileWorker:
    """The calls of the helper for files."""

    @_reporting_errors
    def extract(self, file: SourceFile, folder: Path) -> dict[str, Any]:
        """Write the file's distinct texts, and return what the front needs to know of them."""
        data = file.read_bytes()
        document = file.parse(data)
        distinct: dict[TranslationUnit, TranslationUnit] = {}

        def collect(unit: TranslationUnit) -> str:
            distinct.setdefault(_key(unit), unit)
            return unit.text

        for unit in document.units:
            file.translate_unit(unit, collect)
        units = list(distinct.values())
        with (folder / UNITS).open("w") as spool:
            spool.writelines(f"{json.dumps(unit)}\n" for unit in units)
        return {
            "digest": hashlib.sha256(data).hexdigest(),
            "characters": sum(len(unit.text) for unit in units),
            "language": document.language if isinstance(document.language, str) else None,
            "sample": " ".join(unit.text[:_SAMPLE_CHARS] for unit in units[:_SAMPLE_UNITS]),
        }

    @_reporting_errors
    def render(
        self, file: SourceFile, folder: Path, digest: str, max_warnings: int | None
    ) -> dict[str, Any]:
        """Write the translated file, and return its first `warnings`, each with its line."""
        data = file.read_bytes()
        if hashlib.sha256(data).hexdigest() != digest:
            raise DocumentError("it changed while it was being translated")
        with (folder / UNITS).open() as units, (folder / TRANSLATIONS).open() as translations:
            predictions = {
                _key(read_unit(unit)): json.loads(translation)
                for unit, translation in zip(units, translations, strict=True)
            }
        warnings = []

        def look_up(unit: TranslationUnit) -> str:
            prediction = predictions[_key(unit)]
            for warning in prediction["warnings"]:
                # A message's line breaks are escaped in its file, so they are no lines there.
                start = 0 if unit.is_message else warning.get("start", 0)
                line = unit.line + unit.text.count("\n", 0, start)
                warnings.append((line, warning["code"], warning["message"]))
            return str(prediction["answer"])

        document = file.parse(data)
        output = document.render([file.translate_unit(unit, look_up) for unit in document.units])
        (folder / OUTPUT).write_bytes(output)
        return {"warnings": warnings[:max_warnings]}


def read_unit(line: str) -> TranslationUnit:
    """Return the unit on a line of units.jsonl."""
    fields: list[Any] = [
        tuple(field) if isinstance(field, list) else field for field in json.loads(line)
    ]
    return TranslationUnit(*fields)


def _key(unit: TranslationUnit) -> TranslationUnit:
    """Return a value that is equal for all texts that get the same translation."""
    return unit._replace(line=0)
