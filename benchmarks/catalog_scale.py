"""Builds an index of generated entities, and measures what it costs to build, open and use."""

import argparse
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from seqserve.stages.annotate.linking.linker import CatalogStage

SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


def name(number):
    rng = random.Random(number)
    return " ".join("".join(rng.choices(SYLLABLES, k=k)).title() for k in (2, 3))


def timed(action):
    began = time.perf_counter()
    return action(), time.perf_counter() - began


def measure(count, folder):
    with (folder / "table.csv").open("w") as table:
        table.write("id,title,aliases,types,description,popularity\n")
        for number in range(count):
            title = name(number)
            table.write(
                f"E{number},{title},{title[5:]},person,born in {number % 2000},{number % 97}\n"
            )
    build = [sys.executable, "-m", "seqserve", "catalog", "build", "table.csv", "index"]
    _, building = timed(lambda: subprocess.run(build, cwd=folder, check=True, capture_output=True))
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    before = psutil.Process().memory_info()
    stage, opening = timed(lambda: CatalogStage({"catalogs": [("", folder / "index", None)]}))
    rng = random.Random(0)
    seconds = []
    for _ in range(5000):
        first, second = (name(rng.randrange(count)) for _ in range(2))
        question = f"Did {first} ever act in a film with {second}?"
        found, took = timed(lambda question=question: stage.link(question, []))
        assert len(found) == 2
        seconds.append(took)
    after = psutil.Process().memory_info()
    private = (after.rss - after.shared) - (before.rss - before.shared)
    print(
        f"{count} entities: built in {building:.0f} s and {peak:.1f} GiB, "
        f"opened in {1000 * opening:.0f} ms, "
        f"{private / 1e6:.1f} MB private, {1000 * statistics.median(seconds):.2f} ms a question"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="*", default=[500_000, 5_000_000])
    for count in parser.parse_args().counts:
        with tempfile.TemporaryDirectory() as scratch:
            measure(count, Path(scratch))
