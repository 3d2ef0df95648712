"""What several models in one server cost, on t5-small. It writes 5 GB of copies to TMPDIR."""

import argparse
import contextlib
import json
import os
import random
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psutil
from safetensors.numpy import load_file, save_file

import servers
from load import load, read_rows
from seqserve.stages.download import fetch

MIB = 1 << 20
PROMPT = "translate English to German: "
SHORT = f"{PROMPT}The road was closed after the storm."


def copies(base, folder, count):
    """Each doubles another weight of the last norm."""
    for number in range(count):
        own = folder / f"m{number:02}"
        shutil.copytree(base, own, ignore=shutil.ignore_patterns("*.safetensors", "*.bin"))
        tensors = load_file(base / "model.safetensors")
        tensors["decoder.final_layer_norm.weight"][number] *= 2
        save_file(tensors, own / "model.safetensors", {"format": "pt"})
        yield own.name, str(own)


@contextlib.contextmanager
def serving(models, scratch, *flags):
    def command(port):
        own = [f"--models={json.dumps(models)}", f"--http_port={port}", "--grpc_port=0", *flags]
        return ["-m", "seqserve", "serve", *own]

    with (
        servers.started(command, scratch, interval=3600) as (root, _, process),
        httpx.Client(base_url=root, timeout=120) as client,
    ):
        yield client, process


def ask(client, name, text=SHORT):
    reply = client.post(f"/v1/models/{name}:predict", json={"instances": [text]})
    return reply.json()["predictions"][0]["answer"] if reply.is_success else None


def memory(models, scratch):
    """In MiB, once each has answered."""
    with serving(models, scratch) as (client, process):
        assert all(ask(client, name) for name in models)
        return servers.bytes_of([process, *process.children(recursive=True)]) / MIB


def tasks(base, _, scratch, __):
    prompts = {"translate": PROMPT, "summarise": "summarize: ", "route": "cola sentence: "}
    models = {name: {"model": str(base), "prompt": f"{p}{{text}}"} for name, p in prompts.items()}
    one, three = memory({"translate": models["translate"]}, scratch), memory(models, scratch)
    print(f"One task: {one:.0f} MiB. Three: {three:.0f} MiB.")


def further(base, models, scratch, _):
    one, four = (memory(dict([*models.items()][:count]), scratch) for count in (1, 4))
    weights = (base / "model.safetensors").stat().st_size / MIB
    print(f"Each further model: {(four - one) / 3:.0f} MiB, with a file of {weights:.0f} MiB.")


def cold(_, models, scratch, __):
    with serving(dict([*models.items()][:4]), scratch, "--preload=") as (client, _):
        seconds = []
        for name in [*models][:4]:
            began = time.perf_counter()
            assert ask(client, name)
            seconds.append(f"{time.perf_counter() - began:.2f}")
    print(f"Requests to four unloaded models, in turn: {', '.join(seconds)} s.")


def two_busy(_, models, scratch, news):
    two, texts = dict([*models.items()][:2]), [PROMPT + row["en"] for row in news[:300]]
    with serving(two, scratch) as (client, _), ThreadPoolExecutor(2) as pool:

        def run(name):
            return load(str(client.base_url.join(f"/v1/models/{name}:predict")), texts, 32)

        def seconds(map_):
            began = time.perf_counter()
            list(map_(run, two))
            return time.perf_counter() - began

        ratios = [f"{seconds(map) / seconds(pool.map):.0%}" for _ in range(3)]
    print(f"Two busy models together, against one after the other: {', '.join(ratios)}.")


def twenty(_, models, scratch, news, seconds=90):
    with serving(dict([*models.items()][:1]), scratch) as (client, _):
        budget = int(5.5 * client.get("/status").json()["memory"])  # a sixth does not fit
    weights, over = [1 / rank**1.5 for rank in range(1, len(models) + 1)], threading.Event()

    def send(seed):
        rng, answers = random.Random(seed), []
        while not over.is_set():
            name, text = rng.choices([*models], weights)[0], PROMPT + rng.choice(news[:20])["en"]
            answers.append((name, text, ask(client, name, text)))
        return answers

    flags = [f"--max_model_memory={budget}"]
    with serving(models, scratch, *flags) as (client, process), ThreadPoolExecutor(8) as pool:
        callers, rng, peak, kills = pool.map(send, range(8)), random.Random(0), 0, 0
        began = time.monotonic()
        while (passed := time.monotonic() - began) < seconds:
            with contextlib.suppress(psutil.Error, ProcessLookupError):
                peak = max(peak, servers.bytes_of(process.children(recursive=True)))
                if passed > 3 * (kills + 1):
                    loaded = client.get("/status").json()["models"]
                    ready = [w for m in loaded if m["state"] == "ready" for w in m["workers"]]
                    if pids := [w["pid"] for w in ready if w["state"] == "ready"]:
                        os.kill(rng.choice(pids), signal.SIGKILL)
                        kills += 1
            time.sleep(0.2)
        over.set()
        answers = [one for own in callers for one in own]
    lost, loads = (
        sum(one[2] is None for one in answers),
        (scratch / "log").read_text().count("Loaded"),
    )
    changed = len(set(answers)) - len({one[:2] for one in answers})
    print(
        f"Twenty under a budget for five: {len(answers)} requests, {lost} lost, {changed} changed, "
        f"{loads} loads, {kills} kills. Peak {peak / MIB:.0f} of {budget / MIB:.0f} MiB."
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tasks, further, cold, two_busy, twenty)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("news", type=Path, help="as for compare.py")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    with TemporaryDirectory() as name:
        base = fetch("google-t5/t5-small")
        models = dict(copies(base, Path(name), 20 if "twenty" in args.only else 4))
        os.sync()
        for part in args.only:
            parts[part](base, models, Path(name), read_rows(args.news))
