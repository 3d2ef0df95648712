"""`seqserve translate`: writes each file again in its own format, in other languages."""

import argparse
import os
import signal
import sys
from pathlib import Path
from typing import Any, NamedTuple

import uvloop

from seqserve.commands.cli import parameter_flags
from seqserve.commands.progress import progress
from seqserve.contract.errors import StartError
from seqserve.formats.atomic import write_whole
from seqserve.front.files import FileJob, read_file, suffix_of
from seqserve.front.planning.glossaries import load_glossary
from seqserve.front.service import Service
from seqserve.request.errors import RequestError
from seqserve.request.parameters import Parameters
from seqserve.request.schema import parse_json
from seqserve.request.shape import given, validate
from seqserve.settings import Settings, load_batch_settings
from seqserve.text.languages import parse_tag
from seqserve.translation.files.base import DocumentError, is_language


class _Task(NamedTuple):
    source: Path
    output: Path
    job: FileJob


def translate(args: argparse.Namespace, flags: dict[str, Any]) -> int:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a run that was cut short is no success
    try:
        parameters = given(validate(Parameters, parse_json(os.fsencode(args.parameters))))
        parameters |= given(validate(Parameters, parameter_flags(flags)))
    except RequestError as error:
        raise StartError(error.message) from None
    # Models load as the files need them.
    settings, terms = load_batch_settings(**{"preload": ()} | flags), None
    name = parameters.get("glossary")
    if isinstance(name, str) and name not in settings.glossaries and Path(name).suffix:
        terms = load_glossary(parameters.pop("glossary"), settings.encoding)
    targets = list(dict.fromkeys(one.strip() for own in args.to for one in own.split(",") if one))
    tasks = []
    for source in args.files:
        for target in targets:
            try:
                how = (args.source or settings.source_language, target, terms, parameters)
                job = FileJob(suffix_of(source.name), read_file(source), *how, settings.encoding)
                job.read()  # a broken file is found before any model loads
            except DocumentError as error:
                raise StartError(f"{source}: {error}") from None
            except RequestError as error:
                raise StartError(error.message) from None
            is_one = len(args.files) == len(targets) == 1
            tasks.append(_Task(source, _output(source, target, args, is_one), job))
    _check_outputs(tasks, args.overwrite)
    return uvloop.run(_run(settings, tasks, args.overwrite))


def _output(source: Path, target: str, args: argparse.Namespace, is_one: bool) -> Path:
    """As in guide.de.md, from guide.md or guide.en.md."""
    if args.output and is_one and Path(args.output).suffix and not Path(args.output).is_dir():
        return Path(args.output)
    stem, dot, last = source.stem.rpartition(".")
    is_named = dot and parse_tag(last) and is_language(last, args.source or "en")
    suffix = ".po" if source.suffix.lower() == ".pot" else source.suffix
    name = f"{stem if is_named else source.stem}.{target}{suffix}"
    return Path(args.output or source.parent, name)


def _check_outputs(tasks: list[_Task], overwrites: bool) -> None:
    seen: dict[Path, Path] = {}
    for source, output, _ in tasks:
        if output.exists() and any(output.samefile(task.source) for task in tasks):
            raise StartError(f"{output} is an input. Give another --output")
        if os.path.lexists(output) and not overwrites:
            raise StartError(f"{output} exists. Add --overwrite, or give another --output")
        if seen.setdefault(output.resolve(), source) is not source:
            raise StartError(
                f"{output} would be written twice. Leave out --output, or rename {source}"
            )
        try:
            output.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StartError(f"Cannot write {output}: {error.strerror}") from None


async def _run(settings: Settings, tasks: list[_Task], overwrites: bool) -> int:
    failed = False
    async with Service(settings) as service:
        for task in tasks:
            try:
                await _translate(service, task, overwrites)
            except (DocumentError, RequestError, OSError) as error:
                problem = error.message if isinstance(error, RequestError) else error
                print(f"{task.source}: {problem}", file=sys.stderr)
                failed = True
    return int(failed)


async def _translate(service: Service, task: _Task, overwrites: bool) -> None:
    with progress(desc=task.output.name, unit=" characters", leave=False) as bar:

        def show(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        result = await task.job.run(service, service.capacity, show)
    write_whole(task.output, result.data, overwrites)
    for line, code, message in result.warnings:
        print(f"{task.source}:{line}: {code}: {message}", file=sys.stderr)
    print(task.output)
