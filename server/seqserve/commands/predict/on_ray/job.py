"""The driver: it lists the parts that the output lacks, and has Ray Data run them."""

import argparse
import json
import logging
import math
import os
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from typing import Any

import ray

from seqserve.batch import arrow
from seqserve.batch.instances import check_parquet, first_columns, is_parquet, read_rows
from seqserve.batch.predictor import BatchPredictor
from seqserve.commands.predict.identity import digests, of_the_flags
from seqserve.commands.predict.on_ray.locations import Location
from seqserve.commands.predict.on_ray.parts import ABOUT, Answer, Job, Split, read
from seqserve.commands.predict.setup import Setup
from seqserve.commands.progress import progress
from seqserve.contract.devices import is_cpu
from seqserve.contract.errors import StartError, one_line
from seqserve.contract.parameters import CONSTRAINTS
from seqserve.formats import parquet
from seqserve.workers.cgroup import Cgroup

MANIFEST, VERSION = "_seqserve.json", 1
SUCCESS = "_SUCCESS"
PARTS, MIN_PART_ROWS, MAX_PART_ROWS = 256, 64, 16_384  # enough parts to share out, where rows allow
TEXT_ROW_BYTES = 200  # a guess, for sizing the parts
ATTEMPTS = 3  # in a row, with no part done


def predict_on_ray(args: argparse.Namespace, setup: Setup) -> int:
    try:
        job, splits = _plan(args, setup)
        _claim(job, setup, args)
        _connect(args.ray)
        try:
            _run(job, splits, setup)
        finally:
            ray.shutdown()
        return _finish(job)
    except OSError as error:
        raise StartError(one_line(error)) from None


def _plan(args: argparse.Namespace, setup: Setup) -> tuple[Job, list[Split]]:
    files, output, columns = list[Location](), Location.of(args.output), setup.columns
    for name in args.input:
        if not (own := Location.of(name).inputs()):
            raise StartError(f"--input {name} has no files of rows")
        files += [one for one in own if one not in files]
    if any(one.path.startswith((output / "").path) or one.path == output.path for one in files):
        raise StartError("--output holds an input, which would be lost. Name another folder")
    encoding, schemas, splits = setup.settings.encoding, {}, list[Split]()

    def describe(source: Location) -> tuple[Any, list[int | None]]:
        if not is_parquet(source.name, args.format):
            with source.local() as path:
                rows = read_rows(path, args.format, columns, False, encoding, may_be_empty=True)
                return arrow.schema_of({name: {str} for name in first_columns(rows)[0]}), [None]
        try:
            file = parquet.open_parquet(source.system.open_input_file(source.path))
            check_parquet(file, columns)
        except StartError as error:
            raise StartError(f"{source.path}: {error}") from None
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        return file.schema_arrow, [group.num_rows for group in groups]

    if len({is_parquet(one.name, args.format) for one in files}) > 1:
        raise StartError("With --ray, the input should be all Parquet, or have none")
    with ThreadPoolExecutor(16) as pool:
        for number, (schema, sizes) in enumerate(pool.map(describe, files)):
            schemas[files[number].path], firsts = schema, accumulate([0, *(n or 0 for n in sizes)])
            splits += [Split(number, at, next(firsts), rows) for at, rows in enumerate(sizes)]
    rows = sum(files[s.file].size // TEXT_ROW_BYTES if s.rows is None else s.rows for s in splits)
    settings = setup.settings.given | setup.settings.model_dump(
        include={*CONSTRAINTS}, exclude_none=True
    )
    settings = {name: own for name, own in settings.items() if name != "_env_prefix"}
    names = {f"{n}_column": getattr(columns, n) for n in ("text", "context", "question", "target")}
    predictor = BatchPredictor(parameters=setup.parameters, **names, **settings)
    part_rows = min(MAX_PART_ROWS, max(MIN_PART_ROWS, rows // PARTS))
    how = (args.format, columns, encoding, args.entity_rows, predictor)
    return Job(files, output, parquet.common_schema(schemas), part_rows, *how), splits


def _claim(job: Job, setup: Setup, args: argparse.Namespace) -> None:
    """Makes the folder this job's, or finds that it is. A refusal changes nothing."""
    sources = [(one.path, one.size, one.changed) for one in job.files]
    run = digests(of_the_flags(setup, f"parts {job.entity_rows}") | {"input": sources})
    present = {one.name: one for one in job.output.files()}
    if present and MANIFEST not in present:
        raise StartError(f"{args.output} has other files in it. Name a new folder")
    if present and args.resume:
        then = json.loads(present[MANIFEST].read())
        changed = [name for name in run if then["run"].get(name) != run[name]]
        if then["version"] != VERSION or changed:
            reason = f"a run with another {changed[0]}" if changed else "a later version"
            raise StartError(f"Cannot resume {args.output}: it came from {reason}")
        job.part_rows = then["part_rows"]
        job.revision = next((_about(one)["revision"] for one in _parts(job)), None)
        return
    if _parts(job) and not args.overwrite:
        raise StartError(
            f"{args.output} has a run's parts. Add --resume, or --overwrite to replace them"
        )
    for one in (*filter(None, [present.get(SUCCESS)]), *_parts(job)):
        one.system.delete_file(one.path)
    job.output.system.create_dir(job.output.path)
    manifest = {"version": VERSION, "run": run, "part_rows": job.part_rows}
    (job.output / MANIFEST).write_whole(json.dumps(manifest).encode())


def _connect(address: str) -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # Ray Data's every actor pool logs an error of how it is built, and warns of few inputs.
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    warnings.filterwarnings("ignore", module=r"ray\.")
    own = {"num_cpus": Cgroup().cpus(), "include_dashboard": False}
    try:
        ray.init(
            address,
            logging_level=logging.ERROR,
            log_to_driver=False,
            **own if address == "local" else {},
        )
    except (ConnectionError, ValueError) as error:
        raise StartError(f"Cannot reach Ray at {address}: {one_line(error)}") from None
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.target_max_block_size = 1  # so that each part is a task of its own
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)


def _run(job: Job, splits: list[Split], setup: Setup) -> None:
    """If Ray gives up, what is left is planned anew for the nodes that there then are."""
    total = (
        None if any(one.rows is None for one in splits) else sum(one.rows or 0 for one in splits)
    )
    attempts, began, ended, answered = ATTEMPTS, math.inf, 0.0, 0
    with progress(total=total, unit=" rows", leave=False) as bar:
        while items := _lacking(job, splits):
            bar.n = (total or 0) - sum(item["rows"] for item in items) if total else bar.n
            try:
                for part in _dataset(job, items, setup).iter_rows():
                    if part["fatal"]:
                        raise StartError(part["fatal"])
                    attempts, answered, ended = ATTEMPTS, answered + part["rows"], time.monotonic()
                    began = min(began, ended - part["seconds"])
                    bar.update(part["rows"])
                break
            except ray.exceptions.RayError as error:
                if not (attempts := attempts - 1):
                    raise StartError(
                        f"Ray gave up: {one_line(error)}. Add --resume to go on"
                    ) from None
    if answered:
        print(f"{answered / (ended - began):.1f} rows a second, after start-up.", file=sys.stderr)


def _lacking(job: Job, splits: list[Split]) -> list[dict[str, Any]]:
    done, by_file, items = {one.name for one in _parts(job)}, dict[int, list[str]](), []
    for name in done:
        by_file.setdefault(int(name.split("-")[1]), []).append(name)
    for split in splits:
        starts = {split.part(at): at for at in range(0, split.rows or 0, job.part_rows)}
        left = sum(
            min(job.part_rows, (split.rows or 0) - at) for n, at in starts.items() if n not in done
        )
        own = by_file.get(split.file, []) if split.rows is None else list(starts.keys() & done)
        if left or split.rows is None:
            items.append({"split": json.dumps(split), "done": json.dumps(own), "rows": left})
    return items


def _dataset(job: Job, items: list[dict[str, Any]], setup: Setup) -> Any:
    """An actor for each GPU, or for each `threads` cores. Two parts at once keep its batch full."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    settings, cards = setup.settings, sum(int(node.get("GPU", 0)) for node in nodes)
    cards *= settings.devices == ("auto",) or not all(map(is_cpu, settings.devices))
    cores = settings.threads or 1
    if not (actors := cards or sum(int(node.get("CPU", 0)) // cores for node in nodes)):
        raise StartError(f"No node of the cluster has {cores} CPU(s). Lower --threads")
    pool = ray.data.ActorPoolStrategy(
        size=actors,
        max_tasks_in_flight_per_actor=2,
        max_concurrent_calls_per_actor=2,
        enable_true_multi_threading=True,
    )
    readers = ray.data.TaskPoolStrategy(size=max(1, actors // 8))
    return (
        ray.data.from_items(items, override_num_blocks=len(items))
        .flat_map(read, fn_args=[job], num_cpus=0, compute=readers)  # the actors hold every CPU
        .map(
            Answer,
            fn_constructor_args=[job],
            compute=pool,
            num_cpus=cores,
            num_gpus=int(bool(cards)),
        )
    )


def _parts(job: Job) -> list[Location]:
    return [one for one in job.output.files() if one.name.startswith("part-")]


def _about(part: Location) -> dict[str, Any]:
    metadata = parquet.open_parquet(part.system.open_input_file(part.path)).schema_arrow.metadata
    return dict(json.loads(metadata[ABOUT]))


def _finish(job: Job) -> int:
    with ThreadPoolExecutor(16) as pool:
        parts = list(pool.map(_about, _parts(job)))
    for one in job.output.files():
        if one.name.startswith(".") and one.name.endswith(".part"):
            one.system.delete_file(one.path)
    (job.output / SUCCESS).write_whole(b"")
    rows, failed = (sum(part[key] for part in parts) for key in ("rows", "failed"))
    print(f"{rows - failed} answered, {failed} failed, in {len(parts)} files.", file=sys.stderr)
    return int(failed > 0)
