"""Runs seqserve, plain transformers and CTranslate2 behind HTTP, in turn, on the same inputs."""

import argparse
import contextlib
import itertools
import json
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import httpx
import psutil

import report
import workloads
from load import load, share_equal
from seqserve.workers.cgroup import Cgroup

HERE = Path(__file__).parent
SEQSERVE_FLAGS = {
    "seqserve": [],
    "seqserve int8": ["--dtype=int8"],
    "seqserve, no drafts": ["--drafts=false"],
}
SERVERS = ["transformers", "ctranslate2", "ctranslate2 int8", *SEQSERVE_FLAGS]
CLIENTS = (1, 8, 32)


def converted(folder, scratch):
    import ctranslate2
    import transformers

    target = Path(scratch, "ctranslate2")
    if not target.exists():
        ctranslate2.converters.TransformersConverter(str(folder)).convert(str(target))
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        tokenizer.backend_tokenizer.save(str(target / "tokenizer.json"))
    return target


def command(server, folder, scratch, port, threads):
    if server in SEQSERVE_FLAGS:
        flags = [
            f"--model={folder}",
            f"--http_port={port}",
            "--grpc_port=0",
            f"--threads={threads}",
        ]
        return ["-m", "seqserve", "serve", *flags, *SEQSERVE_FLAGS[server]]
    model = folder if server == "transformers" else converted(folder, scratch)
    return [HERE / "peers.py", server, model, port, threads]


@contextlib.contextmanager
def running(server, folder, scratch, threads):
    """Yields its URL, and its memory every second from its start. Shared pages count once."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    arguments = [sys.executable, *map(str, command(server, folder, scratch, port, threads))]
    log = Path(scratch, "log")
    process = psutil.Popen(arguments, stderr=log.open("w"), stdout=subprocess.DEVNULL)
    memory, ended = [], threading.Event()

    def watch():
        while not ended.wait(1):
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                memory.append(sum(member.memory_full_info().pss for member in family))

    threading.Thread(target=watch, daemon=True).start()
    try:
        while not is_ready(port):
            if process.poll() is not None:
                sys.exit(f"{server} did not start:\n{log.read_text()}")
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1/models/model:predict", memory
    finally:
        ended.set()
        process.kill()
        process.wait()


def is_ready(port):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}/v2/health/ready").is_success


def measure(workload, args):
    folder, known, unseen = workloads.prepare(workload, args.parser)
    ends = list(itertools.accumulate(args.rows))
    shares = [unseen[start:end] for start, end in itertools.pairwise([0, *ends])]
    plain = {}
    with tempfile.TemporaryDirectory() as scratch:
        for server in args.servers:
            with running(server, folder, scratch, args.threads) as (url, memory):
                # Only seqserve learns from what it has answered, so only it needs many.
                load(url, known[: args.warm_up if server in SEQSERVE_FLAGS else 4], 8)
                for clients, texts in zip(CLIENTS, shares, strict=True):
                    result = load(url, texts, clients)
                    print(f"{workload}, {server}, {clients}: {result}", file=sys.stderr)
                    if server == "transformers":
                        plain[clients] = result.answers
                    agreement = share_equal(result.answers, plain[clients]) if plain else None
                    cell = {"workload": workload, "server": server, "clients": clients}
                    figures = {
                        name: getattr(result, name) for name in ("throughput", "median", "p99")
                    }
                    yield cell | figures | {"MiB": max(memory) >> 20, "agreement": agreement}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parser", type=Path, help="what models/schema2qa-parser/train.py wrote")
    parser.add_argument("--workloads", nargs="+", choices=workloads.NAMES, default=workloads.NAMES)
    parser.add_argument("--servers", nargs="+", choices=SERVERS, default=SERVERS)
    parser.add_argument("--rows", nargs=3, type=int, default=[40, 64, 192], help="by clients")
    parser.add_argument("--warm_up", type=int, default=256, help="training rows sent first")
    parser.add_argument("--threads", type=int, default=Cgroup().cpus())
    parser.add_argument("--out", type=Path, default=Path("build/benchmark"))
    args = parser.parse_args()
    cells = [cell for workload in args.workloads for cell in measure(workload, args)]
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "results.json").write_text(json.dumps(cells, indent=1))
    report.plot(cells, args.out / "throughput.png")
    print(report.tables(cells))


if __name__ == "__main__":
    main()
