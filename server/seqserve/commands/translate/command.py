"""Runs `seqserve translate`, or with --check only says what a run would do.

Every input and output is checked before any model loads. The files are then translated in turn,
and one that fails does not stop the rest. If there is nothing to translate, no model loads.
"""

import argparse
import os
import signal
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import uvloop

from seqserve.commands.cli import take_parameter_flags
from seqserve.commands.progress import progress_bar
from seqserve.commands.translate.results import Result, Run, plan_run
from seqserve.contract.errors import StartError
from seqserve.request.errors import RequestError
from seqserve.request.parameters import Parameters
from seqserve.request.replies import Prediction
from seqserve.request.schema import parse_json
from seqserve.request.shape import non_null_fields, validate
from seqserve.settings import Settings, load_batch_settings
from seqserve.translation.files.base import DocumentError, FromMemory, TranslationUnit
from seqserve.translation.files.job import FileJob
from seqserve.translation.files.source_file import FileWarning, summary_of
from seqserve.translation.glossary.loading import load_glossary
from seqserve.translation.glossary.terms import Glossary
from seqserve.translation.update.lock import LOCK_NAME, Lock
from seqserve.translation.update.plan import ResultError

if TYPE_CHECKING:
    from seqserve.front.service import Service


def translate(args: argparse.Namespace, flags: dict[str, Any]) -> int:
    """Translate the files, and return the exit code. `flags` are the settings among `args`."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a run that was cut short is no success
    parameters = _take_parameters(args.parameters, flags)
    if args.memory:
        flags["memories"] = args.memory
    # With nothing preloaded, models load as the files need them.
    settings = load_batch_settings(**{"preload": ()} | flags)
    template = FileJob(
        path=Path(),
        suffix="",
        source=args.source or settings.source_language,
        target="",
        terms=_take_glossary_file(parameters, settings),
        parameters=parameters,
        encoding=settings.encoding,
    )
    run = plan_run(args, _target_languages(args.to), template)
    if args.only_checks:
        return _check(run)
    totals = uvloop.run(_translate_all(settings, run))
    if args.update or totals["from memory"] or any(path.is_dir() for path in args.files):
        totals["files of other formats"] = run.other_files
        print(
            ", ".join(f"{name}: {count}" for name, count in totals.items() if count),
            file=sys.stderr,
        )
    return int(bool(totals["failed"] or (args.strict and totals["warnings"])))


def _check(run: Run) -> int:
    """Print what is missing, stale or wrong, and return 1 if anything is."""
    failed = 0
    for result in run.results:
        if result.before is None:
            problems = [FileWarning(1, "missing", "It has not been translated.")]
        else:
            problems = result.update.outdated + result.update.find_mismatches()
        _print(result, (w._replace(message=f"{result.output}: {w.message}") for w in problems))
        failed += bool(problems)
    print(f"{len(run.results) - failed} of {len(run.results)} results are up to date.")
    return int(bool(failed))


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


async def _translate_all(settings: Settings, run: Run) -> Counter[str]:
    totals = Counter[str]()
    async with AsyncExitStack() as stack:
        service = None
        if any(result.texts for result in run.results):
            from seqserve.front.service import Service

            service = await stack.enter_async_context(Service(settings))
        for lock in run.locks:
            stack.callback(_save, lock)
        for result in run.results:
            try:
                if result.output == result.source:  # another language has just been added to it
                    result.plan()
                totals.update(await _translate_file(service, result))
            except (DocumentError, RequestError, ResultError, OSError) as error:
                problem = error.message if isinstance(error, RequestError) else error
                path = result.output if isinstance(error, ResultError) else result.source
                print(f"{path}: {problem}", file=sys.stderr)
                totals["failed"] += 1
    return totals


def _save(lock: Lock) -> None:
    try:
        lock.save()
    except OSError as error:
        raise StartError(f"Cannot write {LOCK_NAME}: {error.strerror}") from None


async def _translate_file(service: "Service | None", result: Result) -> dict[str, int]:
    """Bring one result up to date, print its warnings and its path, and return its counts."""
    update = result.update
    predictions: dict[TranslationUnit, Prediction] = {}
    warnings: list[FileWarning] = []
    if service and result.texts:
        with progress_bar(desc=result.output.name, unit=" characters", leave=False) as bar:

            def show_progress(done: int, total: int) -> None:
                bar.total = total
                bar.update(done - bar.n)

            summary = summary_of(update.document, result.texts)
            predictions, warnings = await result.job.translate_texts(
                service.router, result.texts, summary, service.capacity, show_progress
            )
    translations = {
        index: result.file.translation_of(unit, predictions, warnings)
        for index, unit in update.pending.items()
    }
    from_memory = sum(isinstance(text, FromMemory) for text in translations.values())
    translated = sum(unit.existing is None for unit in update.pending.values()) - from_memory
    has_changed = result.write(translations)
    warnings = list(dict.fromkeys(warnings + update.replaced_reviews))
    _print(result, warnings)
    if has_changed:
        print(result.output)
    return {
        "files written": has_changed,
        "files up to date": not has_changed,
        "units translated": translated,
        "from memory": from_memory,
        "warnings": len(warnings),
    }


def _print(result: Result, warnings: Iterable[FileWarning]) -> None:
    for line, code, message in warnings:
        print(f"{result.source}:{line}: {code}: {message}", file=sys.stderr)
