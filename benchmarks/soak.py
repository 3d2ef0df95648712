"""Injects many faults under load, then checks that nothing was lost and nothing has leaked."""

import contextlib
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from seqserve.commands import cli
from seqserve.commands.drill import surroundings
from seqserve.commands.drill.scenarios import scenarios
from seqserve.commands.drill.target import private_server
from seqserve.commands.drill.traffic import Traffic

MEMORY_SLACK = 1.05
MIB = 1 << 20
DOCUMENT = "".join(f"The dog number {number} is here.\n\n" for number in range(30))


def footprint(target, traffic):
    """Taken at rest, with the same requests behind every worker. Shared pages count once."""
    with traffic.running():
        traffic.wait_for_answers()
    while any(worker["state"] == "starting" for worker in target.status()["workers"]):
        time.sleep(0.1)
    front = psutil.Process(target.pid)
    family = [front, *front.children(recursive=True)]
    return {
        "processes": len(family),
        # Callers' connections come and go.
        "descriptors": sum(p.num_fds() for p in family) - len(front.connections("tcp")),
        "MiB": sum(p.memory_full_info().pss for p in family) // MIB,
    }


@contextlib.contextmanager
def troubled(target):
    """Turn a stuck log, a full disk and memory pressure on and off, and keep a document running.

    Yields a list that gets whether each document was translated.
    """
    stop, documents = threading.Event(), []

    def switch(fault):
        rng = random.Random(fault.__name__)
        while not stop.wait(rng.uniform(1, 8)):
            with fault(target):
                stop.wait(rng.uniform(0.5, 4))

    def translate():
        while target.language_pair() and not stop.is_set():
            documents.append(surroundings.is_translated(target, target.upload(DOCUMENT)))

    with ThreadPoolExecutor() as pool:
        jobs = [
            pool.submit(translate),
            *(pool.submit(switch, fault) for fault in surroundings.FAULTS),
        ]
        try:
            yield documents
        finally:
            stop.set()
    for job in jobs:
        job.result()


def soak():
    parser = cli.Parser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    cli.add_settings(parser)
    args = parser.parse_args()
    flags = {"stall_timeout": 2, "dtype": "float32"} | cli.settings_flags(args)
    with private_server(flags) as target:
        traffic = Traffic(target)
        kinds = scenarios(target)
        with traffic.running():  # whatever is allocated once, at a first fault, is no leak
            for scenario in kinds:
                scenario.run(target)
                traffic.wait_for_answers()
        before = footprint(target, traffic)
        misbehaved = 0
        # The faults around the server come at any time, so they are left out of the sequence.
        kinds = [
            kind for kind in kinds if getattr(kind.cause, "__module__", "") != surroundings.__name__
        ]
        with traffic.running() as counts, troubled(target) as documents:
            for done, scenario in enumerate(random.Random(0).choices(kinds, k=args.faults), 1):
                if not scenario.run(target)[0]:
                    misbehaved += 1
                    print(f"Fault {done} was not handled: {scenario.stage}, {scenario.name}")
                traffic.wait_for_answers()
                if done % 50 == 0:
                    print(f"{done} of {args.faults} faults", file=sys.stderr)
        after = footprint(target, traffic)
    print(f"{counts.total()} requests, {counts['lost']} lost, {counts['changed']} changed")
    print(f"{len(documents)} documents, {documents.count(False)} lost")
    misbehaved += documents.count(False)
    for name in before:
        print(f"{name}: {before[name]} before, {after[name]} after")
    slack = {"MiB": MEMORY_SLACK}
    leaked = any(after[name] > before[name] * slack.get(name, 1) for name in before)
    return int(leaked or misbehaved > 0 or counts["same"] < counts.total())


if __name__ == "__main__":
    cli.run(soak)
