"""Translates one file. Its texts go to the router as small requests, so other callers get turns.

A helper's worker parses the file into units of text, and later writes it again with their
translations: see `worker.py`. A text that occurs several times is translated once.
"""

import json
import os
import tempfile
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from seqserve.concurrency import map_in_order, on_disk_thread
from seqserve.contract.parameters import TAG_LISTS
from seqserve.request.context import in_background
from seqserve.request.errors import DeadlineExceededError, RequestError, invalid
from seqserve.request.helper_calls import HelperLimitError, call_helper
from seqserve.request.replies import Prediction
from seqserve.text.languages import parse_language, require_language
from seqserve.translation.files.base import DocumentError, TranslationUnit
from seqserve.translation.files.source_file import FileWarning, SourceFile, text_key
from seqserve.translation.files.worker import OUTPUT, TRANSLATIONS, UNITS, read_unit
from seqserve.translation.glossary.terms import Glossary, Terms
from seqserve.translation.languages.detection import is_auto
from seqserve.translation.languages.source import assumed_warning, detect_source
from seqserve.workers.helpers import Helper, HelperSpec

if TYPE_CHECKING:  # `translate --check` runs no model, and starts sooner without these
    from seqserve.translation.host import ModelHost
    from seqserve.translation.router import Router

CHARS_PER_SENTENCE = 150  # for estimating a text's sentences before it is split
MAX_ATTEMPTS = 3  # at a text that misses its deadline
PARSERS = 2  # files that are parsed or written at a time
PARSE_SECONDS = 300  # of CPU time
READ_BYTES = 64 << 10  # of units at a time

_RECORDED = ("answer", "from_memory", "warnings")  # of a prediction

OnProgress = Callable[[int, int], None]  # gets the characters that are done, and their total


class TranslatedFile(NamedTuple):
    """The result of a job."""

    path: Path  # in the job's folder
    warnings: list[FileWarning]
    source: str  # the language that it was translated from
    characters: int  # that were translated


@dataclass
class _Progress:
    """How far a job has come, so that it can go on after a failure that has passed."""

    extracted: dict[str, Any] | None = None  # what the worker's `extract` returned
    characters: int = 0
    # The bytes of units.jsonl whose translations are written, and the bytes of those translations.
    units_bytes: int = 0
    translations_bytes: int = 0


def file_helper(host: "ModelHost") -> Helper:
    """Return the helper that parses and writes this host's files."""
    return host.helper(
        HelperSpec(
            name="documents",
            factory="seqserve.translation.files.worker:FileWorker",
            workers=PARSERS,
            cpu_seconds=PARSE_SECONDS,
            memory_bytes=host.settings.max_document_memory,
        )
    )


@dataclass
class FileJob:
    """One file, to be translated into one language."""

    path: Path
    suffix: str
    source: str | None  # None or auto: the language that the file names, or else the one detected
    target: str
    terms: Glossary | Terms | None = None
    parameters: dict[str, Any] = field(default_factory=dict)
    encoding: str | None = None
    max_warnings: int | None = None
    _progress: _Progress = field(default_factory=_Progress, init=False)
    _own_warnings: list[FileWarning] = field(default_factory=list, init=False)

    def source_file(self) -> SourceFile:
        """Return how to read the file. Raises RequestError for a bad language or parameter."""
        if self.parameters.get("text_format"):
            raise invalid("text_format", "cannot apply to a file, whose name gives its format")
        has_source = self.source and not is_auto(self.source)
        return SourceFile(
            path=str(self.path.absolute()),
            suffix=self.suffix,
            source=require_language("source", self.source).bcp47
            if self.source and has_source
            else None,
            target=require_language("target", self.target).bcp47,
            tag_lists=[list(self.parameters.get(name) or ()) for name in TAG_LISTS],
            encoding=self.encoding,
        )

    async def run_in_memory(
        self, router: "Router", max_sentences: int, on_progress: OnProgress
    ) -> tuple[bytes, list[FileWarning]]:
        """Do as `run` does in a temporary folder, and return the file's bytes and warnings."""
        with tempfile.TemporaryDirectory(prefix="seqserve-") as folder:
            translated = await self.run(router, Path(folder), max_sentences, on_progress)
            return translated.path.read_bytes(), translated.warnings

    async def run(
        self, router: "Router", folder: Path, max_sentences: int, on_progress: OnProgress
    ) -> TranslatedFile:
        """Translate the file in `folder`, with about `max_sentences` running at once.

        Raises DocumentError for a fault of the file's, OSError if the folder cannot be written to,
        and otherwise RequestError. After either of those two, another call goes on from there.
        """
        router.check_takes_files(self.parameters)
        progress = self._progress
        if progress.extracted is None:
            progress.extracted = await self._call_worker(router, "extract", folder)
        extracted = progress.extracted
        source = await self._source_language(router, extracted)

        async def weighed_lines() -> AsyncIterator[tuple[bytes, int]]:
            offset = progress.units_bytes
            while lines := await on_disk_thread(_read_lines, folder / UNITS, offset):
                for line in lines:
                    offset += len(line)
                    yield line, min(max_sentences, 1 + len(line) // CHARS_PER_SENTENCE)

        async def translate(line: bytes) -> tuple[int, int, bytes]:
            unit = read_unit(line.decode())
            prediction = await self._translate(router, unit, source)
            record = {name: value for name, value in prediction.items() if name in _RECORDED}
            return len(line), len(unit.text), f"{json.dumps(record)}\n".encode()

        async def store(translated: tuple[int, int, bytes]) -> None:
            line_bytes, characters, record = translated
            await on_disk_thread(
                _write_at, folder / TRANSLATIONS, progress.translations_bytes, record
            )
            progress.units_bytes += line_bytes
            progress.translations_bytes += len(record)
            progress.characters += characters
            on_progress(progress.characters, extracted["characters"])

        on_progress(progress.characters, extracted["characters"])
        await on_disk_thread(_write_at, folder / TRANSLATIONS, progress.translations_bytes, b"")
        with in_background():
            await map_in_order(weighed_lines(), translate, store, max_sentences)
        rendered = await self._call_worker(
            router, "render", folder, digest=extracted["digest"], max_warnings=self.max_warnings
        )
        warnings = self._own_warnings + [FileWarning(*warning) for warning in rendered["warnings"]]
        return TranslatedFile(folder / OUTPUT, warnings, source, extracted["characters"])

    async def translate_texts(
        self,
        router: "Router",
        texts: list[TranslationUnit],
        summary: dict[str, Any],
        max_sentences: int,
        on_progress: OnProgress,
    ) -> tuple[dict[TranslationUnit, Prediction], list[FileWarning]]:
        """Return each text's prediction by its `text_key`, and any warnings about the whole file.

        This is for a caller that has parsed the file itself. Raises DocumentError or RequestError.
        """
        source = await self._source_language(router, summary)
        predictions: dict[TranslationUnit, Prediction] = {}
        characters = 0

        async def weighed() -> AsyncIterator[tuple[TranslationUnit, int]]:
            for text in texts:
                yield text, min(max_sentences, 1 + len(text.text) // CHARS_PER_SENTENCE)

        async def translate(text: TranslationUnit) -> tuple[TranslationUnit, Prediction]:
            return text, await self._translate(router, text, source)

        async def store(translated: tuple[TranslationUnit, Prediction]) -> None:
            nonlocal characters
            text, predictions[text_key(translated[0])] = translated
            characters += len(text.text)
            on_progress(characters, summary["characters"])

        with in_background():
            await map_in_order(weighed(), translate, store, max_sentences)
        return predictions, list(self._own_warnings)

    async def _call_worker(
        self, router: "Router", method: str, folder: Path, **arguments: Any
    ) -> dict[str, Any]:
        helper = file_helper(router.host)
        try:
            reply: dict[str, Any] = await call_helper(
                helper, method, file=vars(self.source_file()), folder=str(folder), **arguments
            )
        except HelperLimitError:
            raise DocumentError(
                f"it cannot be parsed within max_document_memory, {helper.spec.memory_bytes >> 20} "
                f"MiB, and {PARSE_SECONDS} s. Split it, or save it again"
            ) from None
        if "problem" in reply:
            raise DocumentError(reply["problem"])
        if "errno" in reply:
            raise OSError(reply["errno"], os.strerror(reply["errno"]))
        return reply

    async def _source_language(self, router: "Router", extracted: dict[str, Any]) -> str:
        if self.source and not is_auto(self.source):
            return self.source
        if extracted["language"] and parse_language(extracted["language"]):
            return str(extracted["language"])
        likely = await router.likely_sources(require_language("target", self.target).code)
        language, is_assumed = detect_source(extracted["sample"], likely)
        if is_assumed:
            warning = assumed_warning(language)
            self._own_warnings = [FileWarning(1, warning["code"], warning["message"])]
        return language

    async def _translate(self, router: "Router", unit: TranslationUnit, source: str) -> Prediction:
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
                if error.instance is None or error.retry_after:
                    raise
                raise DocumentError(
                    error.message_about("its text").rstrip("."), unit.line
                ) from None

    def _parameters_for(self, unit: TranslationUnit) -> dict[str, Any]:
        """Return the job's parameters, with what the file's format says of this unit."""
        parameters = self.parameters | {"text_format": unit.text_format}
        if unit.is_message:
            parameters |= {"message_syntax": unit.syntax}
            parameters |= {} if unit.plural_count is None else {"plural_count": unit.plural_count}
        for name in TAG_LISTS:
            elements = [*getattr(unit, name, ()), *(parameters.pop(name, None) or ())]
            if elements and unit.text_format not in ("message", "plain"):
                parameters[name] = elements
        return parameters


def _read_lines(path: Path, offset: int) -> list[bytes]:
    with path.open("rb") as file:
        file.seek(offset)
        return file.readlines(READ_BYTES)


def _write_at(path: Path, offset: int, data: bytes) -> None:
    """Write at an offset, in place of whatever a failed write has left from there on."""
    with path.open("ab") as file:
        file.truncate(offset)
        file.write(data)
