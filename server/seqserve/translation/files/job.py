"""Translates one file. Its texts go to the router as small requests, so other callers get turns.

A format's module reads the file into units of text, and later writes it again with their
translations. A text that occurs several times is translated once.
"""

import asyncio
import importlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from seqserve.concurrency import map_in_order
from seqserve.contract.parameters import TAG_LISTS
from seqserve.request.errors import DeadlineExceededError, RequestError, invalid
from seqserve.request.replies import Prediction
from seqserve.text.languages import parse_language, require_language
from seqserve.translation.files.base import (
    MAX_FILE_BYTES,
    DocumentError,
    FileLanguages,
    ParsedFile,
    TranslationUnit,
)
from seqserve.translation.files.plurals import assemble_message, texts_of_message
from seqserve.translation.files.text_file import read_text_file
from seqserve.translation.glossary.terms import Glossary, Terms
from seqserve.translation.languages.detection import detect_source, is_auto
from seqserve.translation.markup import ElementRules
from seqserve.translation.router import Router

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
CHARS_PER_SENTENCE = 150  # for estimating a text's sentences before it is split
MAX_ATTEMPTS = 3  # at a text that misses its deadline
_SAMPLE_UNITS, _SAMPLE_CHARS = 200, 1000  # that a file's language is detected from, and of each


class FileWarning(NamedTuple):
    """A warning about the translation of the text at one line of the source file."""

    line: int
    code: str
    message: str


class TranslatedFile(NamedTuple):
    """The result of a job."""

    data: bytes
    warnings: list[FileWarning]
    source: str  # the language that it was translated from
    characters: int  # that were translated


def suffix_of(name: str) -> str:
    """Return a file name's suffix in lower case. Raises DocumentError if it is not supported."""
    if (suffix := PurePath(name).suffix.lower()) not in SUFFIXES:
        raise DocumentError(f"its name should end in one of {', '.join(SUFFIXES)}")
    return suffix


def read_file(path: Path) -> bytes:
    """Return a file's bytes, but no more than show that it is too large. Raises DocumentError."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise DocumentError(f"it cannot be read: {error.strerror}") from None


@dataclass
class FileJob:
    """One file, to be translated into one language."""

    suffix: str
    data: bytes
    source: str | None  # None or auto: the language that the file names, or else the one detected
    target: str
    terms: Glossary | Terms | None = None
    parameters: dict[str, Any] = field(default_factory=dict)
    encoding: str | None = None

    def read(self) -> ParsedFile:
        """Parse the file. Raises DocumentError, or RequestError for a bad language or parameter."""
        if len(self.data) > MAX_FILE_BYTES:
            raise DocumentError(f"it is over {MAX_FILE_BYTES >> 20} MiB")
        if self.parameters.get("text_format"):
            raise invalid("text_format", "cannot apply to a file, whose name gives its format")
        source = None
        if self.source and not is_auto(self.source):
            source = _bcp47("source", self.source)
        languages = FileLanguages(source, _bcp47("target", self.target))
        if self.suffix in _TEXT_FORMATS:
            rules = ElementRules(*(self.parameters.get(name) or () for name in TAG_LISTS))
            return read_text_file(self.data, _TEXT_FORMATS[self.suffix], rules, self.encoding)
        module = importlib.import_module(f"{__package__}.{_FORMAT_MODULES[self.suffix]}")
        document: ParsedFile = module.read(self.data, languages, self.encoding or "utf-8")
        return document

    async def run(
        self, router: Router, max_sentences: int, on_progress: Callable[[int, int], None]
    ) -> TranslatedFile:
        """Translate the file, with about `max_sentences` running at once.

        `on_progress` gets the characters that are done, and their total. Raises DocumentError for a
        text that cannot be translated, and otherwise RequestError.
        """
        document = await asyncio.to_thread(self.read)
        units = await asyncio.to_thread(_distinct_units, document.units)
        source = await self._source_language(router, document, units)
        total, done = sum(len(unit.text) for unit in units), 0
        predictions: dict[TranslationUnit, Prediction] = {}

        async def weighed_units() -> AsyncIterator[tuple[TranslationUnit, int]]:
            for unit in units:
                yield unit, min(max_sentences, 1 + len(unit.text) // CHARS_PER_SENTENCE)

        async def translate(unit: TranslationUnit) -> None:
            nonlocal done
            predictions[_key(unit, unit.text)] = await self._translate(router, unit, source)
            done += len(unit.text)
            on_progress(done, total)

        on_progress(0, total)
        await map_in_order(weighed_units(), translate, lambda _: asyncio.sleep(0), max_sentences)
        data, warnings = await asyncio.to_thread(_render, document, predictions)
        return TranslatedFile(data, warnings, source, total)

    async def _source_language(
        self, router: Router, document: ParsedFile, units: list[TranslationUnit]
    ) -> str:
        if self.source and not is_auto(self.source):
            return self.source
        if isinstance(document.language, str) and parse_language(document.language):
            return document.language
        likely = await router.likely_sources(require_language("target", self.target).language)
        sample = " ".join(unit.text[:_SAMPLE_CHARS] for unit in units[:_SAMPLE_UNITS])
        return detect_source(sample, likely)

    async def _translate(self, router: Router, unit: TranslationUnit, source: str) -> Prediction:
        parameters = self._parameters_for(unit)
        attempt = partial(
            router.translate, [unit.text], source, self.target, self.terms, **parameters
        )
        attempts_left = MAX_ATTEMPTS
        while True:
            try:
                (prediction,) = await router.host.retry_until_admitted(attempt)
                return prediction
            except DeadlineExceededError:
                attempts_left -= 1
                if not attempts_left:
                    raise
            except RequestError as error:
                if error.instance is None:
                    raise
                raise DocumentError(
                    error.message_about("its text").rstrip("."), unit.line
                ) from None

    def _parameters_for(self, unit: TranslationUnit) -> dict[str, Any]:
        """Return the job's parameters, with what the file's format says of this unit."""
        parameters: dict[str, Any] = {"line_breaks": "keep"} if unit.is_message else {}
        parameters |= self.parameters | {"text_format": unit.text_format}
        for name in TAG_LISTS:
            elements = [*getattr(unit, name, ()), *(parameters.pop(name, None) or ())]
            if elements and unit.text_format != "plain":
                parameters[name] = elements
        return parameters


def _bcp47(field: str, language: str) -> str:
    tag = require_language(field, language)
    return "-".join(filter(None, (tag.language, tag.script, tag.territory)))


def _key(unit: TranslationUnit, text: str) -> TranslationUnit:
    """Return a value that is equal for all texts that get the same translation."""
    return unit._replace(line=0, text=text)


def _distinct_units(units: list[TranslationUnit]) -> list[TranslationUnit]:
    """Return a unit for each distinct text that has letters, at the line where it first occurs."""
    distinct: dict[TranslationUnit, TranslationUnit] = {}
    for unit in units:
        for text in texts_of_message(unit.text) if unit.is_message else [unit.text]:
            if any(map(str.isalpha, text)):
                distinct.setdefault(_key(unit, text), unit._replace(text=text))
    return list(distinct.values())


def _render(
    document: ParsedFile, predictions: dict[TranslationUnit, Prediction]
) -> tuple[bytes, list[FileWarning]]:
    """Return the translated file, and the warnings of its texts in their order."""
    warnings: list[FileWarning] = []

    def translation_of(unit: TranslationUnit, text: str) -> str:
        prediction = predictions.get(_key(unit, text))
        if prediction is None:  # it has no letters
            return text
        for warning in prediction.get("warnings", ()):
            # A message's line breaks are escaped in its file, so they are no lines there.
            lines_down = 0 if unit.is_message else text.count("\n", 0, warning.get("start", 0))
            warnings.append(
                FileWarning(unit.line + lines_down, warning["code"], warning["message"])
            )
        return prediction["answer"]

    translations = [
        assemble_message(unit.text, partial(translation_of, unit))
        if unit.is_message
        else translation_of(unit, unit.text)
        for unit in document.units
    ]
    return document.render(translations), warnings
