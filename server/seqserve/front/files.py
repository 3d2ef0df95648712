"""Translates a file: its texts go through the Router as small requests, in turn with others."""

import asyncio
import importlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, NamedTuple

from seqserve.contract.parameters import TAG_LISTS
from seqserve.front.concurrency import map_in_order
from seqserve.front.planning.translator import AUTO
from seqserve.front.routing import detect
from seqserve.request.errors import (
    DeadlineExceededError,
    InputCrashesModelError,
    InputTooLongError,
    InvalidRequestError,
    invalid,
)
from seqserve.request.replies import Prediction
from seqserve.text.languages import known, parse
from seqserve.translation import plurals
from seqserve.translation.blocks import blocks
from seqserve.translation.files.base import (
    MAX_BYTES,
    Document,
    DocumentError,
    Languages,
    Unit,
    decoded,
    line_numbers,
)
from seqserve.translation.glossary import Glossary, Terms
from seqserve.translation.markup import MarkupError, Tags

if TYPE_CHECKING:
    from seqserve.front.service import Service

_TEXTS = {
    ".txt": "plain",
    ".md": "markdown",
    ".markdown": "markdown",
    ".html": "html",
    ".htm": "html",
}
_ADAPTERS = {".po": "po", ".pot": "po", ".xlf": "xliff", ".xliff": "xliff", ".docx": "docx"}
_ADAPTERS |= {
    ".json": "json_strings",
    ".arb": "json_strings",
    ".srt": "subtitles",
    ".vtt": "subtitles",
}
SUFFIXES = (*_TEXTS, *_ADAPTERS)
SENTENCE_CHARS = 150  # for weighing a text before it is split
ATTEMPTS = 3  # at a text that meets its deadline


class FileWarning(NamedTuple):
    line: int
    code: str
    message: str


class Translated(NamedTuple):
    data: bytes
    warnings: list[FileWarning]
    source: str
    characters: int


def suffix_of(name: str) -> str:
    """Raises DocumentError for a kind of file that is not read."""
    if (suffix := PurePath(name).suffix.lower()) not in SUFFIXES:
        raise DocumentError(f"its name should end in one of {', '.join(SUFFIXES)}")
    return suffix


def read_file(path: Path) -> bytes:
    """No more than shows that it is too large. Raises DocumentError."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise DocumentError(f"it cannot be read: {error.strerror}") from None


@dataclass
class FileJob:
    suffix: str
    data: bytes
    source: str | None
    target: str
    terms: Glossary | Terms | None = None
    parameters: dict[str, Any] = field(default_factory=dict)
    encoding: str | None = None

    def read(self) -> Document:
        """Raises DocumentError, or RequestError for its languages."""
        if len(self.data) > MAX_BYTES:
            raise DocumentError(f"it is over {MAX_BYTES >> 20} MiB")
        if self.parameters.get("text_format"):
            raise invalid("text_format", "cannot apply to a file, whose name gives its format")
        source = None if (self.source or AUTO).lower() == AUTO else self.source
        languages = Languages(source and _code("source", source), _code("target", self.target))
        if self.suffix in _TEXTS:
            return self._read_text(_TEXTS[self.suffix])
        adapter = importlib.import_module(f"seqserve.translation.files.{_ADAPTERS[self.suffix]}")
        document: Document = adapter.read(self.data, languages, self.encoding or "utf-8")
        return document

    async def run(
        self, service: "Service", width: int, progress: Callable[[int, int], None]
    ) -> Translated:
        """About `width` sentences run at once. `progress` gets characters done, and in all."""
        document = await asyncio.to_thread(self.read)
        texts = await asyncio.to_thread(_distinct, document.units)
        source = await self._source(service, document, list(texts.values()))
        total, done = sum(len(unit.text) for unit in texts.values()), 0
        answers: dict[Unit, Prediction] = {}

        async def weighed() -> AsyncIterator[tuple[Unit, int]]:
            for unit in texts.values():
                yield unit, min(width, 1 + len(unit.text) // SENTENCE_CHARS)

        async def translate(unit: Unit) -> None:
            nonlocal done
            answers[_key(unit)] = await self._translate(service, unit, source)
            progress(done := done + len(unit.text), total)

        progress(0, total)
        await map_in_order(weighed(), translate, lambda _: asyncio.sleep(0), width)
        data, warnings = await asyncio.to_thread(_finish, document, answers)
        return Translated(data, warnings, source, total)

    def _read_text(self, text_format: str) -> Document:
        text = decoded(self.data, self.encoding or "utf-8")
        tags = Tags(*(self.parameters.get(name) or () for name in TAG_LISTS))
        try:
            found = [
                one for one in blocks(text, text_format, tags) if text[one[0] : one[1]].strip()
            ]
        except MarkupError as error:
            raise DocumentError(error.problem, error.line) from None
        lines = line_numbers(text, (block.start for block in found))

        def render(answers: list[str]) -> bytes:
            parts, at = [], 0
            for (start, end, context), answer in zip(found, answers, strict=True):
                parts += [text[at:start], answer.removesuffix(context)]
                at = end
            # A page says what its encoding is. Other text has no way to write what that lacks.
            encoding = (text_format == "html" and self.encoding) or "utf-8"
            return "".join([*parts, text[at:]]).encode(encoding, "xmlcharrefreplace")

        own = zip(found, lines, strict=True)
        return Document([Unit(text[a:b] + more, n, text_format) for (a, b, more), n in own], render)

    async def _source(self, service: "Service", document: Document, units: list[Unit]) -> str:
        if self.source and self.source.lower() != AUTO:
            return self.source
        if isinstance(document.language, str) and parse(document.language):
            return document.language
        likely = await service.router.likely_sources(known("target", self.target).language)
        return detect(" ".join(unit.text[:1000] for unit in units[:200]), likely)

    async def _translate(self, service: "Service", unit: Unit, source: str) -> Prediction:
        own: dict[str, Any] = {"line_breaks": "keep"} if unit.is_message else {}
        own |= self.parameters | {"text_format": unit.text_format}
        for name in TAG_LISTS:
            names = [*getattr(unit, name, ()), *(own.pop(name, None) or ())]
            own |= {name: names} if names and unit.text_format != "plain" else {}
        attempt = partial(service.router.translate, [unit.text], source, self.target, self.terms)
        attempts = ATTEMPTS
        while True:
            try:
                return (await service.retry_until_admitted(partial(attempt, **own)))[0]
            except DeadlineExceededError:
                if not (attempts := attempts - 1):
                    raise
            except (InputCrashesModelError, InputTooLongError, InvalidRequestError) as error:
                if not error.items or "instance" not in error.items[0]:
                    raise
                problem = error.message.replace("Instance 0", "its text").rstrip(".")
                raise DocumentError(problem, unit.line) from None


def _code(field: str, language: str) -> str:
    tag = known(field, language)
    return "-".join(filter(None, (tag.language, tag.script, tag.territory)))


def _key(unit: Unit, text: str | None = None) -> Unit:
    return unit._replace(line=0, text=unit.text if text is None else text)


def _parts(unit: Unit) -> list[str]:
    return list(plurals.parts(unit.text)) if unit.is_message else [unit.text]


def _distinct(units: list[Unit]) -> dict[Unit, Unit]:
    """Each text that has words, with the line where it first stands."""
    found: dict[Unit, Unit] = {}
    for unit in units:
        for text in _parts(unit):
            if any(map(str.isalpha, text)):
                found.setdefault(_key(unit, text), unit._replace(text=text))
    return found


def _finish(document: Document, found: dict[Unit, Prediction]) -> tuple[bytes, list[FileWarning]]:
    answers, warnings = [], []
    for unit in document.units:

        def answer(text: str, unit: Unit = unit) -> str:
            if (prediction := found.get(_key(unit, text))) is None:
                return text
            for one in prediction.get("warnings", ()):
                below = 0 if unit.is_message else text.count("\n", 0, one.get("start", 0))
                warnings.append(FileWarning(unit.line + below, one["code"], one["message"]))
            return prediction["answer"]

        answers.append(
            plurals.assemble(unit.text, answer) if unit.is_message else answer(unit.text)
        )
    return document.render(answers), warnings
