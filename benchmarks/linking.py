"""Measures the time that one question takes over HTTP, with the default tagger and a catalog."""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from load import read_rows
from overhead import milliseconds, poster, report
from seqserve.commands.drill.target import private_server

LINK_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_QUESTIONS = 500


def build_index(table, index, flags):
    options = [f"--{name}={value}" for name, value in flags.items()]
    command = [sys.executable, "-m", "seqserve", "catalog", "build", table, index, *options]
    subprocess.run(command, check=True)


def measure(name, texts, flags):
    """Send the texts one by one to a server with these flags, and print their latency."""
    with private_server({"generator": "none", **flags}) as target:
        post = poster(target)
        times = [
            milliseconds(partial(post, target.predict_path, {"instances": [text]}))
            for text in texts
        ]
        report(name, times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("catalog", type=Path)
    parser.add_argument("questions", type=Path, help="JSON Lines with text")
    args = parser.parse_args()
    texts = [row["text"] for row in read_rows(args.questions)][:MAX_QUESTIONS]
    for name, flags in (("no link_model", {}), ("link_model", {"link_model": LINK_MODEL})):
        with tempfile.TemporaryDirectory() as scratch:
            index = Path(scratch, "index")
            build_index(args.catalog, index, flags)
            measure(name, texts, {"catalog": index, **flags})


if __name__ == "__main__":
    main()
