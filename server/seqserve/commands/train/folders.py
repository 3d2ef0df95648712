"""Opens the work folder, writes the result's settings, and puts the result in its place."""

import contextlib
import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomli_w

from seqserve.contract.declaration import HelpGroup, Scope, Trait
from seqserve.contract.errors import StartError
from seqserve.contract.training import WORK_FOLDER_VERSION, WorkFolder
from seqserve.formats import settings_file
from seqserve.formats.atomic import write_atomically
from seqserve.settings import DECLARATIONS, Settings

# These say how one run uses its machine, or which weights it starts from.
_GROUPS_LEFT_BEHIND = (HelpGroup.WORKERS, HelpGroup.SEVERAL_MODELS, HelpGroup.GENIENLP)
_LEFT_BEHIND = {"adapter", "adapters", "calibration", "encoding", "generator", "seed", "tokenizer"}
_SIGNS_OF_A_MODEL = (settings_file.FILE_NAME, "config.json", "adapter_config.json")


def work_folder_of(output: Path) -> WorkFolder:
    """Return the folder in which the output is made."""
    output = output.resolve()
    return WorkFolder(output.with_name(f"{output.name}.training"))


def check_output(output: Path, overwrites: bool, needed: list[Path]) -> None:
    """Raise StartError unless the output may be written. `needed` are the files that it reads."""
    if not output.exists() or (output.is_dir() and not any(output.iterdir())):
        return
    if not overwrites:
        raise StartError(f"{output} exists. Name another --output, or add --overwrite")
    if not any((output / name).is_file() for name in _SIGNS_OF_A_MODEL):
        raise StartError(f"{output} is no model's folder, so it is not replaced")
    for path in needed:
        if path.exists() and path.resolve().is_relative_to(output.resolve()):
            raise StartError(f"{output} is not replaced, since it holds {path}")


@contextlib.contextmanager
def opened(work: WorkFolder, identity: str, overwrites: bool) -> Iterator[None]:
    """Hold the work folder for this run. A checkpoint in it stays if it is of the same run."""
    if work.path.exists() and not work.lock.exists() and any(work.path.iterdir()):
        raise StartError(f"{work.path} is in the way. Move it, or name another --output")
    work.path.mkdir(parents=True, exist_ok=True)
    with work.lock.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StartError(f"Another run is training in {work.path}") from None
        record = json.dumps({"version": WORK_FOLDER_VERSION, "identity": identity}).encode()
        if work.checkpoint.exists() and work.identity.read_bytes() != record:
            if not overwrites:
                raise StartError(
                    f"{work.path} has an unfinished run with other rows or flags. "
                    "Repeat its command to go on, or add --overwrite"
                )
            work.checkpoint.unlink()
        for leftover in (work.base, work.result):
            shutil.rmtree(leftover, ignore_errors=True)
        for part in work.path.glob(".*.part"):
            part.unlink()
        write_atomically(work.identity, record)
        try:
            yield
        finally:
            if not work.checkpoint.exists() and not work.result.exists():  # nothing to go on from
                shutil.rmtree(work.path, ignore_errors=True)


def publish(work: WorkFolder, output: Path) -> None:
    """Move the result to the output. What was there goes only once the result is in its place."""
    output = output.resolve()
    if output.exists() and (os.path.ismount(output) or not any(output.iterdir())):
        for file in sorted(work.result.iterdir(), key=lambda file: file.name in _SIGNS_OF_A_MODEL):
            shutil.move(file, output / file.name)
    else:
        if output.exists():
            output.rename(work.path / "replaced")
        work.result.rename(output)
    shutil.rmtree(work.path)


def settings_to_keep(settings: Settings, parameters: dict[str, Any]) -> dict[str, Any]:
    """Return the given settings and parameters that serving must share with training."""
    names = {
        name
        for name in settings.model_fields_set - _LEFT_BEHIND
        if Scope.FOLDER in DECLARATIONS[name].scope
        and DECLARATIONS[name].group not in _GROUPS_LEFT_BEHIND
        and Trait.SAME_ANSWERS not in DECLARATIONS[name].traits
    }
    values = settings.model_dump(include=names, exclude_none=True, mode="json") | parameters
    return {name: values[name] for name in sorted(values.keys() - _LEFT_BEHIND)}


def write_settings(folder: Path, values: dict[str, Any]) -> None:
    """Write the folder's seqserve.toml, and copy in the files that it names, such as a catalog."""

    def bring_in(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [bring_in(f"{name}/{index}", entry) for index, entry in enumerate(value)]
        if isinstance(value, dict):
            paths = bring_in(name, list(value.values()))
            return dict(zip(value, paths, strict=True))
        source = Path(value).expanduser()
        if not source.exists():  # it is a hub id, or a file of the folder's already
            return value
        copy = folder / name / source.name
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if source.is_dir() else shutil.copyfile)(source, copy)
        return str(copy.relative_to(folder))

    written: dict[str, Any] = {"version": settings_file.VERSION}
    for name, value in values.items():
        names_files = DECLARATIONS[name].traits & (Trait.PATH | Trait.PATH_TABLE)
        written[name] = bring_in(name, value) if names_files and name != "calibration" else value
    (folder / settings_file.FILE_NAME).write_text(tomli_w.dumps(written), encoding="utf-8")
