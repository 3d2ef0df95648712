"""Parquet against JSON Lines, with no generator, and Ray's two actors against one `predict`."""

import argparse
import contextlib
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from load import read_rows
from servers import bytes_of

LINKING = ["--generator=none", "--annotator=catalog"]
LINKING += [f"--catalog={Path(__file__).parents[1] / 'models/default/entities.csv'}"]
TRANSLATING = ["--model=google-t5/t5-small", "--target_language=de", "--draft_history=false"]


def predict(*flags):
    """Its log, its seconds and its peak MiB."""
    with tempfile.TemporaryFile("w+") as log:
        began, peak = time.perf_counter(), 0
        process = psutil.Popen([sys.executable, "-m", "seqserve", "predict", *flags], stderr=log)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error, subprocess.TimeoutExpired):
                peak = max(peak, bytes_of([process, *process.children(recursive=True)]))
                process.wait(1)
        log.seek(0)
        assert not process.returncode, log.read()
        return log.read(), time.perf_counter() - began, peak >> 20


def formats(folder, counts):
    for count in counts:
        table = pa.table(
            {"n": range(count), "text": [f"Order {n} left Paris." for n in range(count)]}
        )
        pq.write_table(table, folder / "in.parquet")
        kinds = ["parquet"]
        if count <= 100_000:
            (folder / "in.jsonl").write_text(
                "".join(f"{json.dumps(r)}\n" for r in table.to_pylist())
            )
            kinds.append("jsonl")
        for kind in kinds:
            _, seconds, peak = predict(
                *LINKING, f"--input={folder}/in.{kind}", f"--output={folder}/out.{kind}"
            )
            print(f"{count} rows of {kind}: {seconds:.1f} s with its start, {peak} MiB")


def on_ray(folder, news):
    texts = [row["en"] for row in read_rows(news)]
    pq.write_table(pa.table({"text": texts}), folder / "news.parquet")
    own = [*TRANSLATING, f"--input={folder}/news.parquet"]
    alone = len(texts) / float(
        re.search(r"in ([\d.]+) s", predict(*own, f"--output={folder}/a.pq")[0])[1]
    )
    rate = float(
        re.search(
            r"([\d.]+) rows a second", predict(*own, "--ray=local", f"--output={folder}/b")[0]
        )[1]
    )
    answers = [
        pq.read_table(folder / name).sort_by("source_row")["answer"] for name in ("a.pq", "b")
    ]
    print(f"predict {alone:.1f}, Ray {rate:.1f} sentences a second: {rate / alone:.0%}")
    print("The answers are", "the same." if answers[0].equals(answers[1]) else "NOT the same.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--news", type=Path, help="JSON Lines with en, for Ray")
    parser.add_argument("--rows", type=int, nargs="*", default=[10_000, 100_000, 1_000_000])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        formats(Path(scratch), args.rows)
        if args.news:
            on_ray(Path(scratch), args.news)


if __name__ == "__main__":
    main()
