"""Starts a server to be measured, and watches its memory."""

import contextlib
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx
import psutil

SEQSERVE_FLAGS = {
    "seqserve": [],
    "seqserve int8": ["--dtype=int8"],
    "seqserve, no drafts": ["--drafts=false"],
    "seqserve, no kernels": ["--kernels=off"],
    "seqserve, neither": ["--drafts=false", "--kernels=off"],
}
REPLICAS = ["ctranslate2 replicas", "ctranslate2 int8 replicas"]  # a thread each
NAMES = ["transformers", "ctranslate2", "ctranslate2 int8", *REPLICAS, *SEQSERVE_FLAGS]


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


def command(server, folder, scratch, port, threads, timeout):
    if server in SEQSERVE_FLAGS:
        flags = [f"--model={folder}", f"--http_port={port}", "--grpc_port=0"]
        flags += ["--draft_history=true", "--split=off", "--protect=false"]  # the peers' own input
        flags += [f"--threads={threads}", f"--request_timeout={timeout}", *SEQSERVE_FLAGS[server]]
        return ["-m", "seqserve", "serve", *flags]
    if server != "transformers":
        folder = converted(folder, "int8" if "int8" in server else "float32", scratch)
    return [Path(__file__).with_name("peers.py"), server, folder, port, threads]


@contextlib.contextmanager
def running(server, folder, scratch, threads, timeout=600):
    """Yields its URL, and samples of its memory from its start. Shared pages count once."""
    with started(
        lambda port: command(server, folder, scratch, port, threads, timeout), scratch
    ) as (root, memory, _):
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
