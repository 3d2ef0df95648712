"""A short request's time beside each largest legal request of another caller."""

import argparse
import json
import random
import string
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np

import servers
from seqserve.stages.download import fetch

PROMPT = "translate English to German: "
SHORT = {"instances": [f"{PROMPT}Thank you."]}
WORDS = "the road to the coast was closed after storm brought down trees and power lines".split()


def large_requests():
    rng = random.Random(0)

    def text(words):
        return " ".join(rng.choices(WORDS, k=words))

    def letters(count):
        return "".join(rng.choices(string.ascii_lowercase, k=count))

    long = [f"summarize: {text(490)}" for _ in range(256)]
    medium = [f"summarize: {text(120)}" for _ in range(256)]
    full = {"min_new_tokens": 200, "max_new_tokens": 512}
    ids = [rng.choices(range(5, 30000), k=64) for _ in range(1000)]
    cases = {
        "long inputs": (long, {"max_new_tokens": 1}),
        "inputs of 128 tokens": (medium, {"max_new_tokens": 1}),
        "long answers": (long[:64], full),
        "16 beams": (long, {"num_beams": 16, "max_new_tokens": 512}),
        "16 samples": (long[:8], full | {"do_sample": True, "num_return_sequences": 16}),
        "10,000 choices": (medium[:64], {"choices": [text(6) for _ in range(10_000)]}),
        "long choices": (medium, {"choices": [text(95) for _ in range(1500)]}),
        "targets": ([{"text": one, "target": text(490)} for one in long[:64]], {}),
        "banned phrases": (medium, {"banned": [letters(256) for _ in range(1000)]}),
        "banned ids": (medium, {"bad_words_ids": ids}),
        "pieces": ([PROMPT + "It rains. " * 9000] * 5, {"split": "sentences"}),
    }
    for name, (instances, parameters) in cases.items():
        yield name, json.dumps({"instances": instances, "parameters": parameters})


def short_times(url, is_over):
    """Each request's start and duration."""
    found = []
    with httpx.Client(headers={"X-Caller": "short"}, timeout=120) as client:
        while not is_over():
            began = time.monotonic()
            client.post(url, json=SHORT).raise_for_status()
            found.append((began, time.monotonic() - began))
            time.sleep(0.05)
    return found


def beside(url, body, seconds):
    """The large request's caller hangs up after so many seconds."""
    over = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        times = pool.submit(short_times, url, over.is_set)
        began = time.monotonic()
        try:
            reply = httpx.post(url, content=body, headers={"X-Caller": "large"}, timeout=seconds)
            outcome = f"{reply.status_code} in {time.monotonic() - began:.1f} s"
        except httpx.TimeoutException:
            outcome = "left"
        ended = time.monotonic()
        time.sleep(2)
        over.set()
    during = [took for start, took in times.result() if start < ended]
    return outcome, during, [took for start, took in times.result() if start > ended + 1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="For each large request.")
    parser.add_argument("--only", default="", help="The cases whose name has this in it.")
    args = parser.parse_args()
    folder = Path(fetch("google-t5/t5-small"))
    with (
        TemporaryDirectory() as scratch,
        servers.running("seqserve", folder, scratch, 2, timeout=60) as (url, _),
    ):
        end = time.monotonic() + 3
        alone = np.median([took for _, took in short_times(url, lambda: time.monotonic() > end)])
        print(f"Alone: {1000 * alone:.0f} ms. The other times are multiples of that.\n")
        print("| large request | its end | short ones | median | p99 | median 1 s after |")
        print("|---|---|---|---|---|---|")
        for name, body in large_requests():
            if args.only in name:
                outcome, during, after = beside(url, body, args.seconds)
                times = (*np.percentile(during, [50, 99]), np.median(after))
                cells = [name, outcome, len(during), *(f"{one / alone:.1f}" for one in times)]
                print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
