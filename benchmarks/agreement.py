"""Counts the answers that differ from transformers': greedy and beam, alone and under load."""

import argparse
import itertools
from pathlib import Path

import workloads
from load import GREEDY, load
from peers import transformers_peer
from seqserve.commands import cli
from seqserve.commands.drill.target import private_server
from seqserve.workers.cgroup import Cgroup

BEAMS = (1, 4)
CLIENTS = (32, 1)


def differences(name, args):
    folder, _, unseen = workloads.prepare(name, args.parser)
    texts = unseen[: args.rows]
    answer, _ = transformers_peer(folder, Cgroup().cpus())
    ways = {beams: GREEDY | {"num_beams": beams} for beams in BEAMS}
    expected = {beams: [answer([text], ways[beams])[0] for text in texts] for beams in BEAMS}
    for drafts in (True, False):
        with private_server({"model": str(folder), "dtype": "float32", "drafts": drafts}) as target:
            # Beam search takes no drafts.
            for beams, clients in itertools.product(BEAMS if drafts else [1], CLIENTS):
                found = load(target.url + target.path, texts, clients, ways[beams]).answers
                pairs = zip(texts, found, expected[beams], strict=True)
                odd = [text for text, ours, theirs in pairs if ours != theirs]
                case = f"{name}, {beams=}, {drafts=}, {clients=}"
                print(f"{case}: {len(odd)} of {len(texts)} differ", *odd, sep="\n  ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parser", type=Path, help="what models/schema2qa-parser/train.py wrote")
    parser.add_argument("--rows", type=int, default=128)
    args = parser.parse_args()
    for name in workloads.NAMES:
        differences(name, args)


if __name__ == "__main__":
    cli.run(main)
