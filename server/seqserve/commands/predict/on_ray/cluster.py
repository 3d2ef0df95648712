"""Connects to Ray, and has Ray Data run the parts that the output folder still lacks."""

import logging
import math
import os
import sys
import time
import warnings
from typing import Any

import ray

from seqserve.commands.predict.on_ray.folder import list_parts
from seqserve.commands.predict.on_ray.job import InputSplit, RayJob, file_index_of
from seqserve.commands.predict.on_ray.tasks import PartActor, read_parts, split_task
from seqserve.commands.progress import progress_bar
from seqserve.contract.devices import is_cpu
from seqserve.contract.errors import StartError, one_line
from seqserve.settings import Settings
from seqserve.workers.cgroup import Cgroup

MAX_ATTEMPTS = 3  # in a row, with no part finished
PARTS_PER_ACTOR = 2  # at once, which keeps its model's batch full
ACTORS_PER_READER = 8


def connect(address: str) -> None:
    """Connect to a cluster, or start one for the address "local". Raises StartError."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # Every actor pool of Ray Data's logs an error about how it is built, and warns of few inputs.
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    warnings.filterwarnings("ignore", module=r"ray\.")
    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address == "local":
        options |= {"num_cpus": Cgroup().cpus(), "include_dashboard": False}
    try:
        ray.init(address, **options)
    except (ConnectionError, ValueError) as error:
        raise StartError(f"Cannot reach Ray at {address}: {one_line(error)}") from None
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    context.target_max_block_size = 1  # so that each part is a task of its own
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)


def run_job(job: RayJob, splits: list[InputSplit], settings: Settings) -> None:
    """Run every part that is not yet in the output folder. Raises StartError.

    If Ray gives up, what is left is planned again for the nodes that the cluster then has.
    """
    is_counted = all(split.rows is not None for split in splits)
    total_rows = sum(split.rows or 0 for split in splits) if is_counted else None
    attempts_left = MAX_ATTEMPTS
    answered_rows = 0
    first_start, last_end = math.inf, 0.0
    with progress_bar(total=total_rows, unit=" rows", leave=False) as bar:
        while tasks := _unfinished_splits(job, splits):
            if total_rows:
                bar.n = total_rows - sum(task["rows_left"] for task in tasks)
            try:
                for report in _build_dataset(job, tasks, settings).iter_rows():
                    if report["fatal"]:
                        raise StartError(report["fatal"])
                    attempts_left = MAX_ATTEMPTS
                    answered_rows += report["rows"]
                    last_end = time.monotonic()
                    first_start = min(first_start, last_end - report["seconds"])
                    bar.update(report["rows"])
                break
            except ray.exceptions.RayError as error:
                attempts_left -= 1
                if not attempts_left:
                    raise StartError(
                        f"Ray gave up: {one_line(error)}. Add --resume to go on"
                    ) from None
    if answered_rows:
        rate = answered_rows / (last_end - first_start)
        print(f"{rate:.1f} rows a second, after start-up.", file=sys.stderr)


def _unfinished_splits(job: RayJob, splits: list[InputSplit]) -> list[dict[str, Any]]:
    """Return a task for each split that may have parts which are not in the output folder."""
    finished_by_file: dict[int, set[str]] = {}
    for part in list_parts(job.output):
        finished_by_file.setdefault(file_index_of(part.name), set()).add(part.name)
    tasks = []
    for split in splits:
        finished_in_file = finished_by_file.get(split.file_index, set())
        if split.rows is None:  # Only reading a text file can tell whether it has more parts.
            tasks.append(split_task(split, list(finished_in_file), rows_left=0))
            continue
        finished_parts = []
        rows_left = 0
        for offset in range(0, split.rows, job.part_rows):
            name = split.part_name(offset)
            if name in finished_in_file:
                finished_parts.append(name)
            else:
                rows_left += min(job.part_rows, split.rows - offset)
        if rows_left:
            tasks.append(split_task(split, finished_parts, rows_left))
    return tasks


def _build_dataset(job: RayJob, tasks: list[dict[str, Any]], settings: Settings) -> Any:
    """Return the pipeline that reads the splits, answers their parts, and yields their reports.

    It has an actor for each GPU, or if it uses none, for each `settings.threads` cores.
    """
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    may_use_gpus = settings.devices == ("auto",) or not all(map(is_cpu, settings.devices))
    gpus = sum(int(node.get("GPU", 0)) for node in nodes) if may_use_gpus else 0
    cpus_per_actor = settings.threads or 1
    actors = gpus or sum(int(node.get("CPU", 0)) // cpus_per_actor for node in nodes)
    if not actors:
        raise StartError(f"No node of the cluster has {cpus_per_actor} CPU(s). Lower --threads")
    actor_pool = ray.data.ActorPoolStrategy(
        size=actors,
        max_tasks_in_flight_per_actor=PARTS_PER_ACTOR,
        max_concurrent_calls_per_actor=PARTS_PER_ACTOR,
        enable_true_multi_threading=True,
    )
    reader_pool = ray.data.TaskPoolStrategy(size=max(1, actors // ACTORS_PER_READER))
    split_tasks = ray.data.from_items(tasks, override_num_blocks=len(tasks))
    # The readers ask for no CPU, because the actors hold them all.
    parts = split_tasks.flat_map(read_parts, fn_args=[job], num_cpus=0, compute=reader_pool)
    return parts.map(
        PartActor,
        fn_constructor_args=[job],
        compute=actor_pool,
        num_cpus=cpus_per_actor,
        num_gpus=1 if gpus else 0,
    )
