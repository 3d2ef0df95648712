"""The output folder of a Ray job, which is also the record of the job's progress.

It holds a manifest that ties it to one job, a Parquet file for each finished part, and `_SUCCESS`
once all are there. A part's metadata counts its rows, and names the weights that answered them.
"""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from seqserve.commands.predict.config import RunConfig
from seqserve.commands.predict.identity import digest_each, flag_aspects
from seqserve.commands.predict.on_ray.job import PART_PREFIX, RayJob
from seqserve.commands.predict.on_ray.locations import IO_THREADS, Location
from seqserve.contract.errors import StartError

MANIFEST_NAME = "_seqserve.json"
MANIFEST_VERSION = 1
SUCCESS_NAME = "_SUCCESS"
_METADATA_KEY = b"seqserve"


def claim(job: RayJob, config: RunConfig, args: argparse.Namespace) -> RayJob:
    """Make the output folder this job's, or with `--resume` check that it already is.

    Returns the job to run, which keeps the part size and the weights of a job that it resumes.
    Raises StartError, with no file changed, if the folder is another job's.
    """
    inputs = [(file.path, file.size, file.modified_ns) for file in job.files]
    identity = digest_each(flag_aspects(config, f"parts {job.entity_rows}") | {"input": inputs})
    existing = {file.name: file for file in job.output.list_files()}
    if existing and MANIFEST_NAME not in existing:
        raise StartError(f"{args.output} has other files in it. Name a new folder")
    parts = list_parts(job.output)

    if existing and args.resume:
        manifest = json.loads(existing[MANIFEST_NAME].read())
        _check_manifest(manifest, identity, args.output)
        metadata = _read_part_metadata(parts[0]) if parts else {}
        return replace(
            job,
            part_rows=manifest["part_rows"],
            revision=metadata.get("revision"),
            digests=metadata.get("digests", {}),
        )

    if parts and not args.overwrite:
        raise StartError(
            f"{args.output} has a run's parts. Add --resume, or --overwrite to replace them"
        )
    if SUCCESS_NAME in existing:
        existing[SUCCESS_NAME].delete()
    for part in parts:
        part.delete()
    job.output.make_folder()
    manifest = {"version": MANIFEST_VERSION, "run": identity, "part_rows": job.part_rows}
    (job.output / MANIFEST_NAME).write_atomically(json.dumps(manifest).encode())
    return job


def list_parts(output: Location) -> list[Location]:
    """Return the files of the parts that are finished."""
    return [file for file in output.list_files() if file.name.startswith(PART_PREFIX)]


def write_part(
    part: Location, table: Any, *, rows: int, failed: int, revision: str, digests: dict[str, str]
) -> None:
    """Write a part's file whole. `rows` and `failed` count rows of the input."""
    metadata = json.dumps(
        {"rows": rows, "failed": failed, "revision": revision, "digests": digests}
    )
    table = table.replace_schema_metadata({_METADATA_KEY: metadata})
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    part.write_atomically(sink.getvalue())


def finish(output: Location) -> tuple[int, int]:
    """Mark the folder as complete, and print a summary. Return its rows, and how many failed."""
    with ThreadPoolExecutor(IO_THREADS) as pool:
        parts = list(pool.map(_read_part_metadata, list_parts(output)))
    for file in output.list_files():
        if file.is_scratch_file:
            file.delete()
    (output / SUCCESS_NAME).write_atomically(b"")
    rows: int = sum(part["rows"] for part in parts)
    failed: int = sum(part["failed"] for part in parts)
    print(f"{rows - failed} answered, {failed} failed, in {len(parts)} files.", file=sys.stderr)
    return rows, failed


def _check_manifest(manifest: dict[str, Any], identity: dict[str, str], folder_name: str) -> None:
    for aspect, digest in identity.items():
        if manifest["run"].get(aspect) != digest:
            raise StartError(
                f"Cannot resume {folder_name}: it came from a run with another {aspect}"
            )
    if manifest["version"] != MANIFEST_VERSION:
        raise StartError(f"Cannot resume {folder_name}: it came from a later version")


def _read_part_metadata(part: Location) -> dict[str, Any]:
    return dict(json.loads(part.open_parquet().schema_arrow.metadata[_METADATA_KEY]))
