"""A translation's time through each interface, small and large, new and repeated, and the start."""

import argparse
import asyncio
import contextlib
import itertools
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import httpx

import seqserve
import servers
from load import read_rows
from seqserve.api.kserve.sdk import InferInput, InferRequest, kserve
from seqserve.stages import download

SIZES = {"a sentence": (1, 8), "40 sentences": (40, 1)}  # and how many such texts are timed
GERMAN = {"target_language": "de"}
LOAD = """import sys, transformers as t
t.AutoTokenizer.from_pretrained(sys.argv[1])
t.AutoModelForSeq2SeqLM.from_pretrained(sys.argv[1])"""


def seconds_of(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def over_http(client):
    """Return a function for each interface. Each is another caller to the cache."""
    tensor = {"name": "text", "shape": [1], "datatype": "BYTES"}
    bodies = {
        "/v1/models/model:predict": lambda text: {"instances": [text]},
        "/v2/models/model/infer": lambda text: {"inputs": [tensor | {"data": [text]}]},
        "/generate_stream": lambda text: {"inputs": text},
        "/v1/completions": lambda text: {"model": "model", "prompt": text, "temperature": 0},
        "/translate": lambda text: {"q": text, "source": "en", "target": "de"},
        "/v2/translate": lambda text: {"text": [text], "source_lang": "en", "target_lang": "de"},
    }

    def send(path, text):
        client.post(path, json=bodies[path](text), headers={"X-Caller": path}).raise_for_status()

    return {path: partial(send, path) for path in bodies}


def report(name, send, texts_by_size):
    cells = []
    for size, texts in texts_by_size.items():
        new, again = (median(seconds_of(send, text) for text in texts) for _ in range(2))
        cells.append(f"{size} {1000 * new:.0f} ms, again {1000 * again:.1f} ms ({again / new:.3f})")
    print(f"{name}: {'; '.join(cells)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("news", type=Path, help="JSON lines with `en`")
    folder = download.fetch("google-t5/t5-small")
    left = (row["en"] for row in read_rows(parser.parse_args().news)[500:])
    texts = {
        size: ["\n\n".join(itertools.islice(left, sentences)) for _ in range(count)]
        for size, (sentences, count) in SIZES.items()
    }

    def command(port):
        flags = [f"--model={folder}", "--target_language=de", f"--grpc_port={port + 1}"]
        return ["-m", "seqserve", "serve", *flags, f"--http_port={port}"]

    with contextlib.ExitStack() as stack:
        scratch, began = stack.enter_context(tempfile.TemporaryDirectory()), time.perf_counter()
        root, _, _ = stack.enter_context(servers.started(command, scratch, interval=60))
        print(f"A server is ready in {time.perf_counter() - began:.1f} s.")
        senders = over_http(stack.enter_context(httpx.Client(base_url=root, timeout=60)))
        loop = stack.enter_context(asyncio.Runner())

        async def connect():
            return kserve.InferenceGRPCClient(f"127.0.0.1:{httpx.URL(root).port + 1}")

        grpc = loop.run(connect())
        senders["gRPC"] = lambda text: loop.run(
            grpc.infer(InferRequest("model", [InferInput("text", [1], "BYTES", [text])]))
        )
        for name, send in senders.items():
            send("Good morning.")
            report(name, send, texts)
    with seqserve.load(folder, **GERMAN) as runner:
        report("The runner", runner.predict, texts)

    run = partial(subprocess.run, check=True, capture_output=True)
    predict = [sys.executable, "-m", "seqserve", "predict", f"--model={folder}"]
    ours, theirs = (
        median(seconds_of(run, arguments) for _ in range(3))
        for arguments in (
            [*predict, "--target_language=de", texts["a sentence"][0]],
            [sys.executable, "-c", LOAD, folder],
        )
    )
    print(f"predict: {ours:.2f} s, against {theirs:.2f} s for transformers' load")


if __name__ == "__main__":
    main()
