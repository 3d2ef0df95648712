"""Compares the throughput of `seqserve.load` with the server's, on the same sentences."""

import time
from pathlib import Path

import seqserve
from load import GREEDY, load, read_rows
from seqserve.commands import cli
from seqserve.commands.drill.target import private_server

SETTINGS = {"model": "google-t5/t5-small", "prompt": "translate English to German: {text}"}
SENTENCES, ROUNDS, CLIENTS = 512, 3, 32


def main():
    parser = cli.Parser(description=__doc__)
    parser.add_argument("news", type=Path)
    texts = [row["en"] for row in read_rows(parser.parse_args().news)][:SENTENCES]
    for _ in range(ROUNDS):
        with private_server(SETTINGS) as target:
            served = load(target.url + target.predict_path, texts, CLIENTS)
        with seqserve.load(**SETTINGS) as runner:
            began = time.perf_counter()
            answers = [prediction["answer"] for prediction in runner.map(texts, **GREEDY)]
            rate = len(texts) / (time.perf_counter() - began)
        assert answers == served.answers
        print(f"server {served.throughput:.1f}, runner {rate:.1f} sentences a second")


if __name__ == "__main__":
    cli.run(main)
