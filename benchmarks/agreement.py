"""Counts the answers that differ from transformers', alone and under load, and scores int8."""

import argparse
from pathlib import Path

import transformers

import servers
import workloads
from load import load
from report import quality
from seqserve.workers.cgroup import Cgroup

THREADS = Cgroup().cpus()
EXACT = [name for name in servers.SEQSERVE_FLAGS if "int8" not in name]


def by_transformers(workload, texts):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(workload.folder, dtype="float32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(workload.folder)
    for text in texts:
        (ids,) = model.generate(**tokenizer([text], return_tensors="pt"), **workload.parameters)
        yield tokenizer.decode(ids, True)


def differences(name, workload, args):
    texts = [row["text"] for row in workload.rows[: round(args.share * workload.counts[1])]]
    expected = list(by_transformers(workload, texts))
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
    workloads.add_arguments(parser, [*workloads.SENTENCES, "summaries"])
    parser.add_argument("--servers", nargs="+", choices=EXACT, default=EXACT)
    parser.add_argument("--share", type=float, default=1.0, help="of the usual number of rows")
    parser.add_argument("--int8", action="store_true", help="score all rows in both dtypes instead")
    parser.add_argument("--out", type=Path, default=Path("build/benchmark"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for name in workloads.chosen(args):
        workload = workloads.prepare(name, args.news, args.parser)
        if not args.int8:
            differences(name, workload, args)
        elif "answer" in workload.rows[0]:
            scores(name, workload, args)


if __name__ == "__main__":
    main()
