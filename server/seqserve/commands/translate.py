"""`seqserve translate`: writes each file again in its own format, in other languages.

Every input and output is checked before any model loads. The files are then translated in turn,
and one that fails does not stop the rest.
"""

import argparse
import os
import signal
import sys
from pathlib import Path
from typing import Any, NamedTuple

import uvloop

from seqserve.commands.cli import take_parameter_flags
from seqserve.commands.progress import progress_bar
from seqserve.contract.errors import StartError
from seqserve.formats.atomic import write_atomically
from seqserve.front.service import Service
from seqserve.request.errors import RequestError
from seqserve.request.parameters import Parameters
from seqserve.request.schema import parse_json
from seqserve.request.shape import non_null_fields, validate
from seqserve.settings import Settings, load_batch_settings
from seqserve.text.languages import is_same_language, parse_tag
from seqserve.translation.files.base import DocumentError
from seqserve.translation.files.job import FileJob
from seqserve.translation.files.worker import suffix_of
from seqserve.translation.glossary.loading import load_glossary
from seqserve.translation.glossary.terms import Glossary


class _FileTranslation(NamedTuple):
    """One file into one language."""

    source: Path
    output: Path
    job: FileJob


def translate(args: argparse.Namespace, flags: dict[str, Any]) -> int:
    """Translate the files, and return 1 if any failed. `flags` are the settings among `args`."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a run that was cut short is no success
    parameters = _take_parameters(args.parameters, flags)
    # With nothing preloaded, models load as the files need them.
    settings = load_batch_settings(**{"preload": ()} | flags)
    glossary = _take_glossary_file(parameters, settings)
    targets = _target_languages(args.to)
    has_one_result = len(args.files) == len(targets) == 1

    translations = []
    for source in args.files:
        for target in targets:
            try:
                job = FileJob(
                    path=source,
                    suffix=suffix_of(source.name),
                    source=args.source or settings.source_language,
                    target=target,
                    terms=glossary,
                    parameters=parameters,
                    encoding=settings.encoding,
                )
                file = job.source_file()
                file.parse(file.read_bytes())  # to find a broken file now
            except DocumentError as error:
                raise StartError(f"{source}: {error}") from None
            except RequestError as error:
                raise StartError(error.message) from None
            output = _output_path(source, target, args, has_one_result)
            translations.append(_FileTranslation(source, output, job))
    _prepare_outputs(translations, args.overwrite)
    return uvloop.run(_translate_all(settings, translations, args.overwrite))


def _take_parameters(parameters_json: str, flags: dict[str, Any]) -> dict[str, Any]:
    """Return --parameters, under those that were given as flags, which leave `flags`."""
    try:
        from_json = non_null_fields(validate(Parameters, parse_json(os.fsencode(parameters_json))))
        from_flags = non_null_fields(validate(Parameters, take_parameter_flags(flags)))
    except RequestError as error:
        raise StartError(error.message) from None
    return from_json | from_flags


def _take_glossary_file(parameters: dict[str, Any], settings: Settings) -> Glossary | None:
    """If the `glossary` parameter names a file, remove the parameter and return the glossary."""
    name = parameters.get("glossary")
    if isinstance(name, str) and name not in settings.glossaries and Path(name).suffix:
        return load_glossary(parameters.pop("glossary"), settings.encoding)
    return None


def _target_languages(to_flags: list[str]) -> list[str]:
    """Return the languages of every --to, in order and without repeats."""
    languages = [language.strip() for language in ",".join(to_flags).split(",") if language]
    return list(dict.fromkeys(languages))


def _output_path(source: Path, target: str, args: argparse.Namespace, has_one_result: bool) -> Path:
    """Return where a result goes. From guide.md or guide.en.md, its name is guide.de.md."""
    if args.output and has_one_result:
        output = Path(args.output)
        if output.suffix and not output.is_dir():
            return output
    stem = source.stem
    before_dot, dot, after_dot = stem.rpartition(".")
    if dot and parse_tag(after_dot) and is_same_language(after_dot, args.source or "en"):
        stem = before_dot
    suffix = ".po" if source.suffix.lower() == ".pot" else source.suffix
    return Path(args.output or source.parent, f"{stem}.{target}{suffix}")


def _prepare_outputs(translations: list[_FileTranslation], overwrite: bool) -> None:
    """Make the outputs' folders. Raises StartError if an output would destroy another file."""
    sources = [translation.source for translation in translations]
    source_of_output: dict[Path, Path] = {}
    for source, output, _ in translations:
        if output.exists() and any(map(output.samefile, sources)):
            raise StartError(f"{output} is an input. Give another --output")
        if os.path.lexists(output) and not overwrite:
            raise StartError(f"{output} exists. Add --overwrite, or give another --output")
        # `is` tells two arguments apart even where they name one file.
        if source_of_output.setdefault(output.resolve(), source) is not source:
            raise StartError(
                f"{output} would be written twice. Leave out --output, or rename {source}"
            )
        try:
            output.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StartError(f"Cannot write {output}: {error.strerror}") from None


async def _translate_all(
    settings: Settings, translations: list[_FileTranslation], overwrite: bool
) -> int:
    exit_code = 0
    async with Service(settings) as service:
        for translation in translations:
            try:
                await _translate_file(service, translation, overwrite)
            except (DocumentError, RequestError, OSError) as error:
                problem = error.message if isinstance(error, RequestError) else error
                print(f"{translation.source}: {problem}", file=sys.stderr)
                exit_code = 1
    return exit_code


async def _translate_file(service: Service, translation: _FileTranslation, overwrite: bool) -> None:
    """Write one result, and print its warnings and its path."""
    source, output, job = translation
    with progress_bar(desc=output.name, unit=" characters", leave=False) as bar:

        def show_progress(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        data, warnings = await job.run_in_memory(service.router, service.capacity, show_progress)
    write_atomically(output, data, overwrite)
    for line, code, message in warnings:
        print(f"{source}:{line}: {code}: {message}", file=sys.stderr)
    print(output)
