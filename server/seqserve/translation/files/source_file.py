"""A file to translate: which format reads it, and the way from its units to their translations.

A unit is translated as one text or as several, and each answer is read back before it is used.
"""

import importlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import PurePath
from types import ModuleType
from typing import Any, NamedTuple

from seqserve.translation.files.base import (
    MAX_FILE_BYTES,
    DocumentError,
    FileLanguages,
    FromMemory,
    NotTranslatableError,
    ParsedFile,
    TranslationUnit,
    decode_text,
    decode_xml,
)
from seqserve.translation.files.headings import Site, with_anchors
from seqserve.translation.files.outline import Outline
from seqserve.translation.files.parts import Translate, translate_in_parts
from seqserve.translation.files.text_file import read_text_file
from seqserve.translation.markup import ElementRules, MarkupError
from seqserve.translation.markup.builder import MARKUP_KEPT
from seqserve.translation.markup.skeleton import skeleton_of
from seqserve.translation.message.patterns import MessageParser
from seqserve.translation.message.tokens import with_numbered_arguments, without_needless_numbers

TEXT_FORMATS = {
    ".txt": "plain",
    **dict.fromkeys((".md", ".markdown", ".mdx"), "markdown"),
    **dict.fromkeys((".html", ".htm"), "html"),
}
# The module of this package that reads each other kind. It is imported when it is first needed.
_FORMAT_MODULES = {
    **dict.fromkeys((".po", ".pot"), "po"),
    **dict.fromkeys((".xlf", ".xliff"), "xliff"),
    ".docx": "docx",
    **dict.fromkeys((".json", ".arb"), "json_strings"),
    **dict.fromkeys((".srt", ".vtt"), "subtitles"),
    ".xml": "android",
    ".strings": "apple_strings",
    ".xcstrings": "string_catalog",
    **dict.fromkeys((".yml", ".yaml"), "yaml_strings"),
    ".properties": "properties",
}
SUFFIXES = (*TEXT_FORMATS, *_FORMAT_MODULES)
_SAMPLE_UNITS, _SAMPLE_CHARS = 200, 1000  # that a file's language is detected from, and of each


class FileWarning(NamedTuple):
    """A warning about the translation of the text at one line of the source file."""

    line: int
    code: str
    message: str


def suffix_of(name: str) -> str:
    """Return a file name's suffix in lower case. Raises DocumentError if it is not supported."""
    if (suffix := PurePath(name).suffix.lower()) not in SUFFIXES:
        raise NotTranslatableError(f"its name should end in one of {', '.join(SUFFIXES)}")
    return suffix


def read_file(path: str | PurePath) -> bytes:
    """Return a file's bytes. Raises DocumentError."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise DocumentError(f"it cannot be read: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise DocumentError(f"it is over {MAX_FILE_BYTES >> 20} MiB")
    return data


@dataclass
class SourceFile:
    """A file, and all that decides how it is read. Its fields travel as JSON."""

    path: str
    suffix: str
    source: str | None  # a BCP 47 tag, or None if the language is to be detected
    target: str
    tag_lists: list[list[str]]  # the first fields of ElementRules
    encoding: str | None
    site: Site = field(default_factory=Site)

    @property
    def has_keys(self) -> bool:
        """True if its format has an outline."""
        return self.suffix in _FORMAT_MODULES and hasattr(self._module, "outline")

    def parse(self, data: bytes, plural_forms: str = "") -> ParsedFile:
        """Parse the file's bytes. Raises DocumentError."""
        if text_format := TEXT_FORMATS.get(self.suffix):
            return read_text_file(data, text_format, self._rules, self.encoding, Site(*self.site))
        languages = FileLanguages(self.source, self.target, plural_forms)
        document: ParsedFile = self._module.read(data, languages, self.encoding or "utf-8")
        return document

    def outline_of_result(self, data: bytes) -> Outline:
        """Return the outline of a translation of this file. Raises DocumentError."""
        is_xml = self.suffix in (".xlf", ".xliff", ".xml")
        text = decode_xml(data) if is_xml else decode_text(data, "utf-8")
        language = [self.target] if self.suffix == ".xcstrings" else []
        outline: Outline = self._module.outline(text, *language)
        return outline

    def render(self, document: ParsedFile, translations: list[str]) -> bytes:
        """Return the translated file, once it has been read back. Raises DocumentError."""
        data = document.render(translations)
        try:
            if self.has_keys:
                self.outline_of_result(data)
            elif self.suffix in (".srt", ".vtt"):
                self._module.read(data, FileLanguages(None, self.target), "utf-8")
        except DocumentError as error:
            raise DocumentError(f"its translation would not be valid, at {error}") from None
        return data

    def distinct_texts(self, units: Iterable[TranslationUnit]) -> list[TranslationUnit]:
        """Return the texts that a model must translate for these units. Raises DocumentError."""
        distinct: dict[TranslationUnit, TranslationUnit] = {}

        def collect(text: TranslationUnit) -> str:
            distinct.setdefault(text_key(text), text)
            return text.text

        for unit in units:
            self._translate_unit(unit, collect)
        return list(distinct.values())

    def translation_of(
        self,
        unit: TranslationUnit,
        predictions: Mapping[TranslationUnit, Any],
        warnings: list[FileWarning],
    ) -> str:
        """Return a unit's translation, from the prediction for each of its texts by `text_key`."""
        are_from_memory: list[bool] = []
        look_up = partial(self._look_up, predictions, warnings, are_from_memory)
        translation = self._translate_unit(unit, look_up)
        if unit.max_chars is not None and len(translation) > unit.max_chars:
            message = f"Its translation is over its maxwidth of {unit.max_chars}: {translation!r}"
            warnings.append(FileWarning(unit.line, "markup_kept", message))
            return unit.text
        translation = with_anchors(unit.text, translation, unit.anchors)
        return FromMemory(translation) if are_from_memory and all(are_from_memory) else translation

    def _look_up(
        self,
        predictions: Mapping[TranslationUnit, Any],
        warnings: list[FileWarning],
        are_from_memory: list[bool],
        text: TranslationUnit,
    ) -> str:
        prediction = predictions[text_key(text)]
        answer = str(prediction["answer"])
        matched = sum(span["end"] - span["start"] for span in prediction.get("from_memory", ()))
        are_from_memory.append(matched >= len(text.text.strip()))
        if answer != text.text and text.text_format not in ("message", "plain"):
            rules = self._rules._replace(splitting=(*self._rules.splitting, *text.splitting_tags))
            before, after = (
                skeleton_of(side, text.text_format, rules) for side in (text.text, answer)
            )
            if before != after:
                warnings.append(FileWarning(text.line, "markup_kept", MARKUP_KEPT))
                return text.text
        for warning in prediction.get("warnings", ()):
            start = 0 if text.is_message else warning.get("start", 0)
            line = text.line + text.text.count("\n", 0, start)
            warnings.append(FileWarning(line, warning["code"], warning["message"]))
        return answer

    def _translate_unit(self, unit: TranslationUnit, translate: Translate) -> str:
        """Return a unit's translation. `translate` gets each of its texts that has letters."""
        if unit.existing is not None:
            return unit.existing
        if unit.is_message and "," in unit.text:
            try:
                MessageParser().parse(unit.text)
            except MarkupError as error:
                raise DocumentError(error.problem, unit.line) from None

        def if_it_has_letters(part: TranslationUnit) -> str:
            return translate(part) if any(map(str.isalpha, part.text)) else part.text

        if not unit.may_number:
            return translate_in_parts(unit, self._rules, if_it_has_letters)
        numbered = unit._replace(text=with_numbered_arguments(unit.text))
        translation = translate_in_parts(numbered, self._rules, if_it_has_letters)
        return without_needless_numbers(unit.text, translation)

    @property
    def _rules(self) -> ElementRules:
        ignored, splitting, non_splitting = self.tag_lists
        return ElementRules(ignored, splitting, non_splitting, self.source, self.target)

    @property
    def _module(self) -> ModuleType:
        return importlib.import_module(f"{__package__}.{_FORMAT_MODULES[self.suffix]}")


def text_key(text: TranslationUnit) -> TranslationUnit:
    """Return a value that is equal for all texts that get the same translation."""
    return text._replace(line=0, key="", anchors=(), max_chars=None, may_number=False)


def summary_of(document: ParsedFile, texts: list[TranslationUnit]) -> dict[str, Any]:
    """Return the `characters` to translate, any `language` that the file names, and a `sample`."""
    words = (unit.text[:_SAMPLE_CHARS] for unit in document.units if unit.existing is None)
    return {
        "characters": sum(len(text.text) for text in texts),
        "language": document.language if isinstance(document.language, str) else None,
        "sample": " ".join(islice(words, _SAMPLE_UNITS)),
    }
