"""Parses and writes files. The front has a helper do this, since a file decides what that costs.

The two sides meet in a folder, so the front never holds more than a few of a file's texts:

    units.jsonl          each distinct text to translate, which `extract` writes
    translations.jsonl   a line for each of those, which the front appends in the same order
    output               the translated file, which `render` writes
"""

import functools
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from seqserve.translation.files.base import DocumentError, TranslationUnit
from seqserve.translation.files.source_file import (
    FileWarning,
    SourceFile,
    read_file,
    summary_of,
    text_key,
)

UNITS, TRANSLATIONS, OUTPUT = "units.jsonl", "translations.jsonl", "output"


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
        data = read_file(file.path)
        document = file.parse(data)
        texts = file.distinct_texts(document.units)
        with (folder / UNITS).open("w") as spool:
            spool.writelines(f"{json.dumps(text)}\n" for text in texts)
        return {"digest": hashlib.sha256(data).hexdigest(), **summary_of(document, texts)}

    @_reporting_errors
    def render(
        self, file: SourceFile, folder: Path, digest: str, max_warnings: int | None
    ) -> dict[str, Any]:
        """Write the translated file, and return its first `warnings`, each with its line."""
        data = read_file(file.path)
        if hashlib.sha256(data).hexdigest() != digest:
            raise DocumentError("it changed while it was being translated")
        with (folder / UNITS).open() as units, (folder / TRANSLATIONS).open() as translations:
            predictions = {
                text_key(read_unit(unit)): json.loads(translation)
                for unit, translation in zip(units, translations, strict=True)
            }
        warnings: list[FileWarning] = []
        document = file.parse(data)
        translated = [file.translation_of(unit, predictions, warnings) for unit in document.units]
        (folder / OUTPUT).write_bytes(file.render(document, translated))
        return {"warnings": warnings[:max_warnings]}


def read_unit(line: str) -> TranslationUnit:
    """Return the unit on a line of units.jsonl."""
    fields: list[Any] = [
        tuple(field) if isinstance(field, list) else field for field in json.loads(line)
    ]
    return TranslationUnit(*fields)
