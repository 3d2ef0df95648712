"""Runs seqserve and CTranslate2 at its best, in turn, on the same inputs."""

import argparse
import itertools
import json
import sys
from dataclasses import asdict
from pathlib import Path

import report
import servers
import workloads
from load import load
from peers import Arrangement
from seqserve.workers.cgroup import Cgroup
from workloads import WHOLE_FILE

OURS = {"float32": "seqserve", "int8": "seqserve int8"}
FIRST_TOKEN = {"max_new_tokens": 1, "min_new_tokens": 0}
TRIAL_SHARE = 0.3  # of a round's rows
CURVE = {4: 32, 12: 72}  # more loads for the plot of the first workload, with their rows


def arrangements(dtype, clients, threads, is_long):
    if clients == 1:
        return [Arrangement(dtype, 1, own) for own in sorted({1, threads})]
    shapes = sorted({(1, threads), (threads, 1)})
    tokens = (512, 1024) if clients == WHOLE_FILE else (0,) if is_long else (0, 512)
    return [Arrangement(dtype, *shape, size) for shape in shapes for size in tokens]


def measure(server, workload, shares, args, has_first_token=False):
    """A result for each number of clients in `shares`, which has their rows."""
    where = (server, workload.folder, args.out, args.threads)
    texts = {clients: [row["text"] for row in rows] for clients, rows in shares.items()}
    if WHOLE_FILE in shares:
        result, memory = servers.run_file(*where, texts[WHOLE_FILE], workload.parameters)
        return {WHOLE_FILE: asdict(result) | {"bytes": memory}}
    found = {}
    with servers.running(*where) as (url, memory):
        load(url, ["Good morning."], 1, FIRST_TOKEN)
        for clients, own in texts.items():
            found[clients] = asdict(load(url, own, clients, workload.parameters))
            found[clients]["bytes"] = max(memory)
            if clients == 1 and has_first_token:
                first = load(url, own[: len(own) // 2], 1, workload.parameters | FIRST_TOKEN)
                found[1]["first_token"] = first.median
    return found


def best_peer(name, workload, dtype, clients, args):
    rows = workload.rows[-max(clients, round(TRIAL_SHARE * workload.counts[clients])) :]
    rates = {
        peer: measure(peer, workload, {clients: rows}, args)[clients]["throughput"]
        for peer in arrangements(dtype, clients, args.threads, name == "summaries")
    }
    print(f"{name}, {clients}:", *(f"{p} {r:.3g};" for p, r in rates.items()), file=sys.stderr)
    return max(rates, key=rates.get)


def cells(name, args, has_curve):
    workload = workloads.prepare(name, args.news, args.parser)
    plan = {}  # the loads of each server
    for dtype, ours in OURS.items():
        for clients in workload.counts:
            plan.setdefault(best_peer(name, workload, dtype, clients, args), []).append(clients)
        plan[ours] = list(workload.counts)
    left = itertools.cycle(workload.rows)
    for number in range(args.rounds):
        curve = CURVE if has_curve and number == 0 else {}
        counts = sorted((workload.counts | curve).items())
        shares = {clients: list(itertools.islice(left, count)) for clients, count in counts}
        for server, loads in list(plan.items())[:: -1 if number % 2 else 1]:
            levels = [*loads, *(curve if loads[-1] > 1 else ())]
            own = {clients: rows for clients, rows in shares.items() if clients in levels}
            is_peer = isinstance(server, Arrangement)
            for clients, result in measure(server, workload, own, args, True).items():
                print(f"{name}, {server}, {clients}: {result['throughput']:.3g}", file=sys.stderr)
                yield result | {
                    "workload": name,
                    "clients": clients,
                    "round": number,
                    "server": "CTranslate2" if is_peer else "seqserve",
                    "dtype": "int8" if "int8" in str(server) else "float32",
                    "arrangement": str(server),
                    "expected": [row.get("answer") for row in shares[clients]],
                    "is_curve": clients in curve,
                }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    workloads.add_arguments(parser, workloads.NAMES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=Cgroup().cpus())
    parser.add_argument("--out", type=Path, default=Path("build/benchmark"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for name in workloads.chosen(args):
        found = list(cells(name, args, has_curve=name == workloads.NAMES[0]))
        (args.out / f"{name}.cells.json").write_text(json.dumps(found))
    report.show(args.out)


if __name__ == "__main__":
    main()
