"""Works out every result of a run, and what each needs, before any model loads or file changes."""

import argparse
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from seqserve.commands.translate.paths import Input, Naming, find_sources, site_of
from seqserve.contract.errors import StartError
from seqserve.formats.atomic import write_atomically
from seqserve.request.errors import RequestError
from seqserve.text.languages import parse_language
from seqserve.translation.files.base import DocumentError, NotTranslatableError, TranslationUnit
from seqserve.translation.files.job import FileJob
from seqserve.translation.files.source_file import TEXT_FORMATS, SourceFile, read_file, suffix_of
from seqserve.translation.update.blocks import plan_blocks
from seqserve.translation.update.keyed import plan_keyed
from seqserve.translation.update.lock import Lock
from seqserve.translation.update.plan import ResultError, Update
from seqserve.translation.update.whole import plan_whole


@dataclass
class Result:
    """One file in one language."""

    source: Path
    output: Path
    job: FileJob
    file: SourceFile
    is_update: bool
    lock: Lock
    # These are set by `plan`.
    before: bytes | None = field(init=False)  # the output as it was
    update: Update = field(init=False)
    texts: list[TranslationUnit] = field(init=False)  # that a model must translate

    def plan(self) -> None:
        """Compare the source, the output and the lock. Raises DocumentError or ResultError."""
        file = self.file
        try:
            self.before = read_file(self.output) if self.output.exists() else None
        except DocumentError as error:
            raise ResultError(error) from None
        plan = (
            plan_blocks
            if file.suffix in TEXT_FORMATS
            else plan_keyed
            if file.has_keys
            else plan_whole
        )
        existing = self.before if self.is_update else None
        record = {} if existing is None else self.lock.record_of(absolute(self.output), file.target)
        self.update = plan(file, read_file(self.source), existing, record)
        self.texts = file.distinct_texts(self.update.pending.values())

    def write(self, translations: dict[int, str]) -> bool:
        """Write the output and note its record. Returns whether it has changed."""
        data, record = self.update.finish(translations)
        output, language = absolute(self.output), self.file.target
        has_changed = data is not None and (data != self.before or not self.is_update)
        if data is not None and has_changed:
            if (output.read_bytes() if output.exists() else None) != self.before:
                raise ResultError("it changed while its source was being translated. Run again")
            output.parent.mkdir(parents=True, exist_ok=True)
            self.lock.announce(output, language, self.before, record)
            write_atomically(output, data, self.before is not None)
        self.lock.set(output, language, record)
        return has_changed


@dataclass
class Run:
    """All that one command does."""

    results: list[Result]
    locks: list[Lock]
    other_files: int  # in its folders, of no supported format


def absolute(path: Path) -> Path:
    """Return a path from the root, with no `..` in it."""
    return Path(os.path.abspath(path))


def plan_run(args: argparse.Namespace, targets: list[str], template: FileJob) -> Run:
    """Return the run, whose jobs are copies of `template`. Raises StartError."""
    has_one_result = len(args.files) == len(targets) == 1 and not args.files[0].is_dir()
    source_tag = parse_language(template.source or "en")
    naming = Naming(
        source_tag.bcp47 if source_tag else "en",
        args.output,
        has_one_result,
        args.update or args.only_checks,
    )
    inputs: list[Input] = []
    other_files = 0
    for path in args.files:
        sources, others = (
            find_sources(path, naming, targets) if path.is_dir() else ([Input(path, None)], 0)
        )
        inputs, other_files = inputs + sources, other_files + others
    outputs = {
        (source, target): naming.result_of(source, target)
        for source in inputs
        for target in targets
    }
    locks = _locks_for([absolute(output) for output in outputs.values()])

    results, passed_over = [], set()
    for (source, target), output in outputs.items():
        try:
            language = template.source or (
                naming.source if naming.names_the_source(source.path) else None
            )
            suffix = suffix_of(source.path.name)
            job = replace(template, path=source.path, suffix=suffix, source=language, target=target)
            file = replace(job.source_file(), site=site_of(source))
            is_update = (
                args.update
                or args.only_checks
                or (output == source.path and suffix == ".xcstrings")
            )
            result = Result(source.path, output, job, file, is_update, locks[absolute(output)])
            result.plan()
        except DocumentError as error:
            if not (source.folder and isinstance(error, NotTranslatableError)):
                raise StartError(f"{source.path}: {error}") from None
            passed_over.add(source)
        except ResultError as error:
            raise StartError(f"{output}: {error}") from None
        except RecursionError:
            raise StartError(f"{source.path}: its parts are nested too deeply") from None
        except RequestError as error:
            raise StartError(error.message) from None
        else:
            results.append(result)
    if not results:
        raise StartError(f"{args.files[0]} has no file to translate")
    _check_outputs(results, args.overwrite)
    return Run(results, list(dict.fromkeys(locks.values())), other_files + len(passed_over))


def _locks_for(outputs: list[Path]) -> dict[Path, Lock]:
    """Return each output's lock. Those with none get one in the folder that they share."""
    by_parent = {
        parent: Lock.folder_for(parent / "_") for parent in {path.parent for path in outputs}
    }
    without = [parent for parent, folder in by_parent.items() if folder is None]
    common = Path(os.path.commonpath(without)) if without else Path()
    # A lock goes no higher than the working folder, unless the results are all elsewhere.
    is_too_high = common in Path.cwd().parents
    folders = {
        parent: folder or (parent if is_too_high else common)
        for parent, folder in by_parent.items()
    }
    locks = {folder: Lock(folder) for folder in set(folders.values())}
    return {output: locks[folders[output.parent]] for output in outputs}


def _check_outputs(results: list[Result], overwrite: bool) -> None:
    """Raise StartError if an output would destroy another file."""
    sources = {_identity(result.source) for result in results}
    written: set[Path] = set()
    for result in results:
        output = result.output
        if output == result.source and result.file.suffix == ".xcstrings":
            continue
        if output.exists() and _identity(output) in sources:
            raise StartError(f"{output} is an input. Give another --output")
        if os.path.lexists(output) and not (overwrite or result.is_update):
            raise StartError(
                f"{output} exists. Add --overwrite or --update, or give another --output"
            )
        if output.resolve() in written:
            raise StartError(
                f"{output} would be written twice. Put {{lang}} and {{path}} in --output, or "
                f"rename {result.source}"
            )
        written.add(output.resolve())


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
