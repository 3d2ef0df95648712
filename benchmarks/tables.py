"""Times `seqserve predict` on tables.

It compares Parquet with JSON Lines, with no generator. With --news, it also compares Ray's actors
with one `predict` on the same cores.
"""

import argparse
import contextlib
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from load import read_rows
from servers import bytes_of

CATALOG = Path(__file__).parents[1] / "models/default/entities.csv"
LINKING_FLAGS = ["--generator=none", "--annotator=catalog", f"--catalog={CATALOG}"]
TRANSLATING_FLAGS = ["--model=google-t5/t5-small", "--target_language=de", "--draft_history=false"]
MAX_JSONL_ROWS = 100_000


class Measurement(NamedTuple):
    log: str
    seconds: float
    peak_mib: int  # of all its processes


def predict(*flags):
    """Run `seqserve predict` to its end, and measure it."""
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        peak_bytes = 0
        process = psutil.Popen([sys.executable, "-m", "seqserve", "predict", *flags], stderr=log)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error, subprocess.TimeoutExpired):
                peak_bytes = max(peak_bytes, bytes_of([process, *process.children(recursive=True)]))
                process.wait(1)
        log.seek(0)
        assert not process.returncode, log.read()
        return Measurement(log.read(), time.perf_counter() - started, peak_bytes >> 20)


def compare_formats(folder, row_counts):
    for count in row_counts:
        texts = [f"Order {n} left Paris." for n in range(count)]
        table = pa.table({"n": range(count), "text": texts})
        pq.write_table(table, folder / "in.parquet")
        suffixes = ["parquet"]
        if count <= MAX_JSONL_ROWS:
            lines = (f"{json.dumps(row)}\n" for row in table.to_pylist())
            (folder / "in.jsonl").write_text("".join(lines))
            suffixes.append("jsonl")
        for suffix in suffixes:
            files = [f"--input={folder}/in.{suffix}", f"--output={folder}/out.{suffix}"]
            _, seconds, peak_mib = predict(*LINKING_FLAGS, *files)
            print(f"{count} rows of {suffix}: {seconds:.1f} s with its start, {peak_mib} MiB")


def compare_with_ray(folder, news):
    texts = [row["en"] for row in read_rows(news)]
    pq.write_table(pa.table({"text": texts}), folder / "news.parquet")
    flags = [*TRANSLATING_FLAGS, f"--input={folder}/news.parquet"]
    local_output, ray_output = folder / "local.parquet", folder / "ray"

    # Both rates come from the command's own summary, which leaves out the start.
    log = predict(*flags, f"--output={local_output}").log
    local_rate = len(texts) / float(re.search(r"in ([\d.]+) s", log)[1])
    log = predict(*flags, "--ray=local", f"--output={ray_output}").log
    ray_rate = float(re.search(r"([\d.]+) rows a second", log)[1])

    ratio = ray_rate / local_rate
    print(f"predict {local_rate:.1f}, Ray {ray_rate:.1f} sentences a second: {ratio:.0%}")
    are_same = read_answers(local_output).equals(read_answers(ray_output))
    print("The answers are", "the same." if are_same else "NOT the same.")


def read_answers(path):
    return pq.read_table(path).sort_by("source_row")["answer"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--news", type=Path, help="JSON Lines with en, for Ray")
    parser.add_argument("--rows", type=int, nargs="*", default=[10_000, 100_000, 1_000_000])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        compare_formats(Path(scratch), args.rows)
        if args.news:
            compare_with_ray(Path(scratch), args.news)


if __name__ == "__main__":
    main()
