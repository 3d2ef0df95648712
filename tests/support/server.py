"""A real server process, as tests see it."""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from seqserve.commands.main import main
from support.in_process import call_main

BIN = Path(sys.executable).parent
SEQSERVE = str(BIN / "seqserve")
PREDICT = "/v1/models/model:predict"
INFER = "/v2/models/model/infer"
PATIENCE = 120


def eventually(condition, what="the condition"):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value


def together(function, arguments):
    arguments = list(arguments)
    with ThreadPoolExecutor(len(arguments)) as pool:
        return list(pool.map(function, arguments))


def flags(**settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def run(*arguments, **options):
    command = [SEQSERVE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=500, **options)


def run_main(*arguments, **options):
    """Do as `run` does, but in this process. The options are `input`, `cwd` and `env`."""
    return call_main(main, arguments, **options)


def error_of(reply, status, code):
    """Checks the one shape that every error has."""
    assert reply.status_code == status, reply.text
    body = reply.json()
    assert body["code"] == code
    assert isinstance(body["error"], str)
    assert isinstance(body["details"], list)
    assert body["request_id"] == reply.headers["x-request-id"]
    assert "Traceback" not in reply.text
    return body


def are_gone(processes):
    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(is_gone, processes))


class Server:
    """With `faulty`, it is the drill's server, in which faults can be injected."""

    def __init__(self, command=None, *, wait=True, faulty=False, env=None, cwd=None, **settings):
        self._scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self._scratch.name)
        self.http = httpx.Client(timeout=PATIENCE, limits=httpx.Limits(max_connections=None))
        if command is None:
            drill = [sys.executable, "-m", "seqserve.commands.drill.server", str(self.folder)]
            command = drill if faulty else [SEQSERVE, "serve"]
            settings = {"http_port": 0, "grpc_port": 0, "threads": 1} | settings
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                [*map(str, command), *flags(**settings)],
                stdout=log,
                stderr=log,
                env=os.environ | (env or {}),
                cwd=cwd,
                start_new_session=True,
            )
        try:
            found = self.logged(r"REST on \S+:(\d+)(?: and gRPC on (\S+))?\.")
            self.port, self.grpc = int(found[1]), found[2]
            self.url = f"http://127.0.0.1:{self.port}"
            self.http.base_url = self.url
            if wait:
                self.logged("Ready")
        except BaseException:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.process.kill()
        self.process.wait()
        self.http.close()
        print(self.log[-6000:])  # pytest shows it when a test fails
        self._scratch.cleanup()

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def logged(self, pattern):
        def search():
            has_ended = self.process.poll() is not None
            found = re.search(pattern, self.log)
            assert found or not has_ended, self.log
            return found

        return eventually(search, pattern)

    def post(self, *instances, **parameters):
        return self.http.post(PREDICT, json={"instances": instances, "parameters": parameters})

    def predict(self, *instances, **parameters):
        reply = self.post(*instances, **parameters)
        assert reply.status_code == 200, reply.text
        return reply.json()["predictions"]

    def answer(self, instance, **parameters):
        return self.predict(instance, **parameters)[0]["answer"]

    @contextlib.contextmanager
    def unread(self, body, path=PREDICT):
        """Sends a request, and hangs up at the end of the block."""
        data = json.dumps(body).encode()
        head = f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(data)}\r\n\r\n"
        with socket.create_connection(("127.0.0.1", self.port)) as connection:
            connection.sendall(head.encode() + data)
            yield connection

    def status(self):
        return self.http.get("/status").json()

    def restarts(self):
        return self.metric("worker_restarts_total")

    def pid(self, stage, state="ready"):
        def find():
            workers = self.status()["workers"]
            return [w["pid"] for w in workers if (w["stage"], w["state"]) == (stage, state)]

        return eventually(find, f"a {state} {stage} worker")[0]

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def metric(self, name, **labels):
        values = [
            sample.value
            for family in text_string_to_metric_families(self.http.get("/metrics").text)
            for sample in family.samples
            if sample.name == f"seqserve_{name}" and labels.items() <= sample.labels.items()
        ]
        assert values, f"no metric {name} {labels}"
        return sum(values)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
