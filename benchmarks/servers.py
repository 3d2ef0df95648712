"""Starts a server to be measured, and watches its memory."""

import contextlib
import json
import re
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx
import psutil

from load import Result
from peers import Arrangement

SEQSERVE_FLAGS = {
    "seqserve": [],
    "seqserve int8": ["--dtype=int8"],
    "seqserve, no drafts": ["--drafts=false"],
    "seqserve, no kernels": ["--kernels=off"],
    "seqserve, neither": ["--drafts=false", "--kernels=off"],
}
PEER = Path(__file__).with_name("peers.py")


def converted(folder, dtype, scratch):
    target = Path(scratch, "ctranslate2", f"{folder.name}-{dtype}")
    if not target.exists() or target.stat().st_mtime < (folder / "config.json").stat().st_mtime:
        import ctranslate2
        import transformers

        converter = ctranslate2.converters.TransformersConverter(str(folder))
        converter.convert(str(target), quantization=dtype, force=True)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        tokenizer.backend_tokenizer.save(str(target / "tokenizer.json"))
        transformers.GenerationConfig.from_pretrained(folder).save_pretrained(target)
    return target


def program(server, folder, scratch, threads, command):
    """A `server` is a name of SEQSERVE_FLAGS, or an Arrangement of CTranslate2."""
    if isinstance(server, Arrangement):
        return [PEER, converted(folder, server.dtype, scratch), json.dumps(server)]
    flags = [
        f"--model={folder}",
        f"--threads={threads}",
        "--answer_cache=0",
        *SEQSERVE_FLAGS[server],
    ]
    return ["-m", "seqserve", command, *flags, "--split=off", "--protect=false"]  # the peer's input


def run_file(server, folder, scratch, threads, texts, parameters):
    """Its result and its peak memory. The time is its own count, which leaves out loading."""
    source, output = Path(scratch, "input.jsonl"), Path(scratch, "output.jsonl")
    source.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    own = [source, json.dumps(parameters)]
    if not isinstance(server, Arrangement):
        own = [f"--input={own[0]}", f"--parameters={own[1]}"]
    arguments = [sys.executable, *program(server, folder, scratch, threads, "predict"), *own]
    process = psutil.Popen(arguments, stdout=output.open("w"), stderr=subprocess.PIPE, text=True)
    memory = []
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            memory.append(bytes_of([process, *process.children(recursive=True)]))
        time.sleep(0.5)
    log = process.stderr.read()
    if process.returncode:
        sys.exit(log)
    seconds = float(re.search(r" in ([\d.]+) s\.", log)[1])
    predictions = [json.loads(line) for line in output.read_text().splitlines()]
    return Result.of(predictions, seconds, [1000 * seconds]), max(memory)


@contextlib.contextmanager
def running(server, folder, scratch, threads, timeout=600):
    """Yields its URL, and samples of its memory from its start. Shared pages count once."""

    def command(port):
        flags = [f"--http_port={port}", "--grpc_port=0", f"--request_timeout={timeout}"]
        own = [port] if isinstance(server, Arrangement) else flags
        return [*program(server, folder, scratch, threads, "serve"), *own]

    with started(command, scratch) as (root, memory, _):
        yield f"{root}/v1/models/model:predict", memory


@contextlib.contextmanager
def started(command_for, scratch, interval=1):
    """Yields its root URL, samples of its memory, and its process."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    arguments = [sys.executable, *map(str, command_for(port))]
    log = Path(scratch, "log")
    process = psutil.Popen(arguments, stderr=log.open("w"), stdout=subprocess.DEVNULL)
    memory, ready, ended = [], threading.Event(), threading.Event()

    def watch():
        while not ended.wait(interval if ready.is_set() else 0.1):
            with contextlib.suppress(psutil.Error):
                memory.append(bytes_of([process, *process.children(recursive=True)]))

    threading.Thread(target=watch, daemon=True).start()
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}") as client:
            while not is_ready(client):
                if process.poll() is not None:
                    sys.exit(f"The server did not start:\n{log.read_text()}")
                time.sleep(0.2)
        ready.set()
        yield f"http://127.0.0.1:{port}", memory, process
    finally:
        ended.set()
        process.kill()
        process.wait()


def bytes_of(processes):
    return sum(one.memory_full_info().pss for one in processes)


def is_ready(client):
    with contextlib.suppress(httpx.TransportError):
        return client.get("/v2/health/ready").is_success
