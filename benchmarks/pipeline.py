"""Entities and then an answer, against the best that a user could put together."""

import argparse
import contextlib
import itertools
import json
import random
import sys
from pathlib import Path
from statistics import median

import httpx

import peer_taggers
import servers
from load import GREEDY, load, read_rows
from seqserve.stages import download
from seqserve.workers.cgroup import Cgroup

TAGGER = "dslim/bert-base-NER"
THREADS = Cgroup().cpus()
ROWS = {1: 12, 32: 64}  # of a round, by the number of clients
# Each workload's generator, its prompt, and the argument that has its texts.
WORKLOADS = {
    "tagger": (None, "", "news"),
    "news": ("google-t5/t5-small", "translate English to German: ", "news"),
    "questions": ("google/flan-t5-small", "", "questions"),
}


@contextlib.contextmanager
def running(arguments_for, out):
    with servers.started(arguments_for, out) as (root, _, _):
        yield f"{root}/v1/models/model:predict"


def ours(generator, prompt, dtype):
    flags = [f"--model={generator or download.fetch(TAGGER)}", f"--prompt={prompt}{{text}}"]
    flags += ["--split=off", "--protect=false"] if generator else ["--generator=none"]
    flags += ["--annotator=ner", f"--annotator_model={download.fetch(TAGGER)}", f"--dtype={dtype}"]
    flags += ["--answer_cache=0", "--grpc_port=0"]
    return lambda port: ["-m", "seqserve", "serve", *flags, f"--http_port={port}"]


def peer(generator, prompt, dtype, out, runtime, overlaps=False):
    tagger = download.fetch(TAGGER)
    if runtime != "transformers":
        tagger = peer_taggers.exported(tagger, dtype, out)
        generator = generator and servers.converted(generator, dtype, out)
    description = {"runtime": runtime, "tagger": tagger, "generator": generator, "prompt": prompt}
    description |= {"dtype": dtype, "overlaps": overlaps}
    description["threads"] = max(1, THREADS // 2) if overlaps else THREADS
    return lambda port: [peer_taggers.__file__, json.dumps(description, default=str), port]


def rates(arguments_for, rounds, parameters, out):
    """Return the requests a second in each round, by the number of clients."""
    with running(arguments_for, out) as url:
        load(url, ["Good morning, Ada."], 1, parameters)
        return {
            clients: [load(url, texts[clients], clients, parameters).throughput for texts in rounds]
            for clients in ROWS
        }


def int8_f1(texts, out):
    """Return the F1 of the int8 tagger's mentions, with float32's taken as right."""
    mentions = []
    for dtype in ("float32", "int8"):
        with running(ours(None, "", dtype), out) as url:
            reply = httpx.post(url, json={"instances": texts}, timeout=60).json()
        rows = enumerate(reply["predictions"])
        mentions.append(
            {(n, e["start"], e["end"], *e["types"]) for n, p in rows for e in p["entities"]}
        )
    return 200 * len(mentions[0] & mentions[1]) / sum(map(len, mentions))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("news", type=Path, help="JSON lines with `en`")
    parser.add_argument("questions", type=Path, help="JSON lines with `text`")
    parser.add_argument("--workloads", nargs="*", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("build/benchmark"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    corpora = {
        "news": [row["en"] for row in read_rows(args.news)],
        "questions": [row["text"] for row in read_rows(args.questions)],
    }
    best_runtime = dict.fromkeys(("float32", "int8"), "openvino")  # until the taggers have run
    for name in args.workloads:
        model, prompt, corpus = WORKLOADS[name]
        generator, parameters = model and download.fetch(model), GREEDY if model else {}
        left = iter(random.Random(0).sample(corpora[corpus], len(corpora[corpus])))
        rounds = [
            {clients: [*itertools.islice(left, count)] for clients, count in ROWS.items()}
            for _ in range(args.rounds)
        ]
        rivals = {}  # int8 meets those in float32 too
        for dtype in best_runtime:
            choices = [(runtime, False) for runtime in ("openvino", "onnxruntime")]
            if generator:
                choices = [(best_runtime[dtype], overlaps) for overlaps in (False, True)]
                choices += [("transformers", False)] if dtype == "float32" else []
            for choice in choices:
                command = peer(generator, prompt, dtype, args.out, *choice)
                rivals[dtype, *choice] = rates(command, rounds, parameters, args.out)
                print(name, dtype, choice, rivals[dtype, *choice], file=sys.stderr)
            if not generator:
                fastest = max(choices, key=lambda c, d=dtype: median(rivals[d, *c][1]))
                best_runtime[dtype] = fastest[0]
            our_rates = rates(ours(generator, prompt, dtype), rounds, parameters, args.out)
            for clients, own in our_rates.items():
                by_rival = {rival: median(each[clients]) for rival, each in rivals.items()}
                best = max(by_rival, key=by_rival.get)
                line = f"{name}, {dtype}, {clients} clients: {median(own):.1f} a second, "
                line += f"{median(own) / by_rival[best]:.2f} times {best}"
                if plain := by_rival.get(("float32", "transformers", False)):
                    line += f", {median(own) / plain:.1f} times transformers"
                print(line, flush=True)
    if "tagger" in args.workloads:
        print(f"int8's F1 against float32: {int8_f1(corpora['news'][:256], args.out):.1f}")


if __name__ == "__main__":
    main()
