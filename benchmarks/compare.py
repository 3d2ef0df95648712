"""Runs seqserve and its peers behind HTTP, in turn, on the same inputs."""

import argparse
import itertools
import json
import sys
from pathlib import Path

import bandwidth
import report
import servers
import workloads
from load import load
from seqserve.commands.evaluate import measures
from seqserve.workers.cgroup import Cgroup

USUAL_SERVERS = [
    *("ctranslate2", "ctranslate2 replicas", "seqserve"),
    *("ctranslate2 int8", "ctranslate2 int8 replicas", "seqserve int8"),
]
QUICK_SHARE = 0.15
FIRST_TOKEN = {"max_new_tokens": 1, "min_new_tokens": 0}


def quality(name, answers, rows):
    """Exact match for the parser, and BLEU for translations."""
    expected = [row.get("answer") for row in rows]
    if name == "parser":
        return measures.exact_match(answers, expected).value
    return measures.bleu(answers, expected).value if all(expected) else None


def measure(name, args):
    workload = workloads.prepare(name, args.parser, args.news)
    left = iter(workload.rows)
    shares = {
        clients: list(itertools.islice(left, max(clients, round(count * args.share))))
        for clients, count in workload.counts.items()
    }
    for_first_token = [row["text"] for row in itertools.islice(left, min(9, len(shares[1])))]
    for server in args.servers:
        speed = bandwidth.bytes_a_second(args.threads)
        step = bandwidth.weights_a_step(workload.folder) * (1 if "int8" in server else 4)
        with servers.running(server, workload.folder, args.out, args.threads) as (url, memory):
            # Only seqserve learns from what it has answered, so only it needs many.
            known = round(len(workload.warm_up) * args.share) if server.startswith("seq") else 0
            load(url, workload.warm_up[: max(1, known)], 4, workload.parameters)
            first_token = load(url, for_first_token, 1, workload.parameters | FIRST_TOKEN).median
            for clients, rows in shares.items():
                if clients == 1 and server in servers.REPLICAS:
                    continue
                result = load(url, [row["text"] for row in rows], clients, workload.parameters)
                print(f"{name}, {server}, {clients}: {result}", file=sys.stderr)
                steps = result.tokens / len(rows) * result.throughput
                yield {
                    "workload": name,
                    "server": server,
                    "clients": clients,
                    "throughput": result.throughput,
                    "median": result.median,
                    "p99": result.p99,
                    "first_token": first_token,
                    "MiB": max(memory) >> 20,
                    "quality": quality(name, result.answers, rows),
                    "GB/s": speed / 1e9,
                    "of_limit": 100 * steps * step / speed if clients == 1 else None,
                }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parser", type=Path, help="what models/schema2qa-parser/train.py wrote")
    parser.add_argument("news", type=Path, help="JSON lines with document, en and de")
    parser.add_argument("--workloads", nargs="+", choices=workloads.NAMES, default=workloads.NAMES)
    parser.add_argument("--servers", nargs="+", choices=servers.NAMES, default=USUAL_SERVERS)
    parser.add_argument("--share", type=float, default=1.0, help="of the usual number of rows")
    parser.add_argument("--quick", action="store_true", help="few rows and no replicas, for tuning")
    parser.add_argument("--threads", type=int, default=Cgroup().cpus())
    parser.add_argument("--out", type=Path, default=Path("build/benchmark"))
    args = parser.parse_args()
    if args.quick:
        args.share = QUICK_SHARE
        args.servers = [server for server in args.servers if server not in servers.REPLICAS]
    args.out.mkdir(parents=True, exist_ok=True)
    cells = [cell for name in args.workloads for cell in measure(name, args)]
    (args.out / "results.json").write_text(json.dumps(cells, indent=1))
    report.plot(cells, args.out / "throughput.png")
    print(report.ratios(cells), report.tables(cells), sep="\n")


if __name__ == "__main__":
    main()
