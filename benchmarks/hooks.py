"""Compares the throughput of a server with that of one whose predictor has empty hooks.

The servers take turns, so that a change in the machine's speed falls on all of them.
"""

import argparse
import asyncio
import contextlib
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

import seqserve


class AsyncHooks(seqserve.Predictor):
    async def preprocess(self, payload, headers=None):
        return payload

    async def postprocess(self, result, headers=None, response_headers=None):
        return result


class PlainHooks(seqserve.Predictor):
    def preprocess(self, payload, headers=None):
        return payload

    def postprocess(self, result, headers=None, response_headers=None):
        return result


FLAGS = {
    "no hooks": [],
    "async hooks": ["--predictor_class=hooks:AsyncHooks"],
    "plain hooks": ["--predictor_class=hooks:PlainHooks"],
}


@contextlib.contextmanager
def serving(model, flags):
    """Run a server on loopback, and yield the URL to predict at."""
    command = [sys.executable, "-m", "seqserve", "serve", f"--model={model}", *flags]
    with tempfile.NamedTemporaryFile("r") as log:
        options = {"cwd": Path(__file__).parent, "stderr": log}
        process = subprocess.Popen([*command, "--http_port=0", "--grpc_port=0"], **options)
        try:
            while not (url := re.search(r"curl (\S+)", Path(log.name).read_text())):
                assert process.poll() is None, Path(log.name).read_text()
                time.sleep(0.1)
            yield url[1]
        finally:
            process.terminate()
            process.wait()


async def seconds_for(url, texts, clients):
    """Return the time that so many clients take to have each text translated once."""
    waiting = iter(texts)

    async def send_all(client):
        for text in waiting:
            body = {"instances": [text], "parameters": {"target_language": "de"}}
            (await client.post(url, json=body)).raise_for_status()

    async with httpx.AsyncClient(timeout=60) as client:
        began = time.perf_counter()
        await asyncio.gather(*(send_all(client) for _ in range(clients)))
        return time.perf_counter() - began


def compare(urls, texts, clients, batch):
    """Print each server's throughput, and the median of its ratios to the first server's."""
    seconds = {name: [] for name in urls}
    for number, start in enumerate(range(0, len(texts), batch)):
        for name in list(urls)[:: -1 if number % 2 else 1]:
            part = texts[start : start + batch]
            seconds[name].append(asyncio.run(seconds_for(urls[name], part, clients)))
    first = next(iter(seconds.values()))
    for name, times in seconds.items():
        ratio = statistics.median(base / taken for base, taken in zip(first, times, strict=True))
        print(f"{clients} client(s), {name}: {len(texts) / sum(times):.1f} a second, {ratio:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("news", type=Path, help='JSON lines, each with a sentence under "en"')
    parser.add_argument("--model", default="google-t5/t5-small")
    args = parser.parse_args()
    texts = [json.loads(line)["en"] for line in args.news.read_text().splitlines()]
    with contextlib.ExitStack() as servers:
        urls = {name: servers.enter_context(serving(args.model, FLAGS[name])) for name in FLAGS}
        compare(urls, texts[:160], clients=1, batch=4)
        compare(urls, texts[:768], clients=32, batch=96)


if __name__ == "__main__":
    main()
