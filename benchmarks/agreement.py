"""Counts the answers that differ from transformers', alone and under load, and scores int8."""

import argparse
from pathlib import Path

import servers
import workloads
from compare import quality
from load import load
from peers import transformers_peer
from seqserve.workers.cgroup import Cgroup

THREADS = Cgroup().cpus()
EXACT = [name for name in servers.SEQSERVE_FLAGS if "int8" not in name]


def differences(name, workload, args):
    texts = [row["text"] for row in workload.rows[: round(args.share * workload.counts[1])]]
    answer, _ = transformers_peer(workload.folder, THREADS)
    expected = [answer([text], workload.parameters)[0][0] for text in texts]
    for server in args.servers:
        with servers.running(server, workload.folder, args.out, THREADS) as (url, _):
            for clients in workload.counts:
                found = load(url, texts, clients, workload.parameters).answers
                odd = [t for t, a, b in zip(texts, found, expected, strict=True) if a != b]
                case = f"{name}, {server}, {clients} client(s): {len(odd)} of {len(texts)} differ"
                print(case, *(text[:80] for text in odd), sep="\n  ", flush=True)


def scores(name, workload, args):
    texts = [row["text"] for row in workload.rows]
    for server in ("seqserve", "seqserve int8"):
        with servers.running(server, workload.folder, args.out, THREADS) as (url, _):
            score = quality(name, load(url, texts, 48, workload.parameters).answers, workload.rows)
        print(f"{name}, {server}: {score:.2f} on {len(texts)} rows", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parser", type=Path, help="what models/schema2qa-parser/train.py wrote")
    parser.add_argument("news", type=Path, help="JSON lines with document, en and de")
    parser.add_argument("--workloads", nargs="+", choices=workloads.NAMES, default=workloads.NAMES)
    parser.add_argument("--servers", nargs="+", choices=EXACT, default=EXACT)
    parser.add_argument("--share", type=float, default=1.0, help="of the usual number of rows")
    parser.add_argument("--int8", action="store_true", help="score all rows in both dtypes instead")
    parser.add_argument("--out", type=Path, default=Path("build/benchmark"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.workloads:
        workload = workloads.prepare(name, args.parser, args.news)
        if not args.int8:
            differences(name, workload, args)
        elif "answer" in workload.rows[0]:
            scores(name, workload, args)


if __name__ == "__main__":
    main()
