"""The time that one question takes over HTTP, with the default tagger and a catalog."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from load import read_rows
from overhead import milliseconds, poster, report
from seqserve.commands.drill.target import private_server

LINK_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def measure(name, texts, flags):
    with private_server({"generator": "none", **flags}) as target:
        post, bodies = poster(target), ({"instances": [text]} for text in texts)
        report(name, [milliseconds(lambda body=body: post(target.path, body)) for body in bodies])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("catalog", type=Path)
    parser.add_argument("questions", type=Path, help="JSON Lines with text")
    args = parser.parse_args()
    texts = [row["text"] for row in read_rows(args.questions)][:500]
    for name, own in (("no link_model", {}), ("link_model", {"link_model": LINK_MODEL})):
        with tempfile.TemporaryDirectory() as scratch:
            build = ["catalog", "build", args.catalog, index := Path(scratch, "index")]
            build += [f"--{flag}={value}" for flag, value in own.items()]
            subprocess.run([sys.executable, "-m", "seqserve", *build], check=True)
            measure(name, texts, {"catalog": index, **own})


if __name__ == "__main__":
    main()
