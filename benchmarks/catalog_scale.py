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
QUESTIONS = 5000


def person_name(number):
    """Return the name of an entity: two syllables, a space, and three more."""
    rng = random.Random(number)
    return " ".join("".join(rng.choices(SYLLABLES, k=length)).title() for length in (2, 3))


def write_table(path, count):
    with path.open("w") as table:
        table.write("id,title,aliases,types,description,popularity\n")
        for number in range(count):
            title = person_name(number)
            surname = title.split()[1]
            table.write(
                f"E{number},{title},{surname},person,born in {number % 2000},{number % 97}\n"
            )


def timed(function, *arguments, **options):
    """Call the function, and return its result and the seconds that it took."""
    began = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - began


def private_bytes():
    """Return the memory of this process that is not shared, as a mapped index is."""
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared


def median_link_seconds(stage, count):
    rng = random.Random(0)
    times = []
    for _ in range(QUESTIONS):
        first, second = (person_name(rng.randrange(count)) for _ in range(2))
        mentions, seconds = timed(stage.link, f"Did {first} ever act in a film with {second}?", [])
        assert len(mentions) == 2
        times.append(seconds)
    return statistics.median(times)


def measure(count, folder):
    """Print the figures for an index of `count` entities, which it builds in `folder`."""
    write_table(folder / "table.csv", count)
    command = [sys.executable, "-m", "seqserve", "catalog", "build", "table.csv", "index"]
    _, build_seconds = timed(subprocess.run, command, cwd=folder, check=True, capture_output=True)
    peak_gib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20  # from KiB
    private_before = private_bytes()
    stage, open_seconds = timed(CatalogStage, {"catalogs": [("", folder / "index", None)]})
    link_seconds = median_link_seconds(stage, count)
    private_mb = (private_bytes() - private_before) / 1e6
    print(
        f"{count} entities: built in {build_seconds:.0f} s and {peak_gib:.1f} GiB, "
        f"opened in {1000 * open_seconds:.0f} ms, "
        f"{private_mb:.1f} MB private, {1000 * link_seconds:.2f} ms a question"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="*", default=[500_000, 5_000_000])
    for count in parser.parse_args().counts:
        with tempfile.TemporaryDirectory() as scratch:
            measure(count, Path(scratch))


if __name__ == "__main__":
    main()
