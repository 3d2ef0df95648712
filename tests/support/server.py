"""Real servers and commands, as tests see them."""

import contextlib
import json
import os
import re
import socket
import ssl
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
from support.forking import ForkedCommand
from support.in_process import call_main

BIN = Path(sys.executable).parent
SEQSERVE = str(BIN / "seqserve")
PREDICT = "/v1/models/model:predict"
INFER = "/v2/models/model/infer"
PATIENCE = 120
_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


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


class Client:
    """Talks to the model `name` of a server whose output goes to the file `log` in `folder`."""

    def __init__(self, folder, name="model"):
        self.folder, self.name = folder, name
        self.predict_path = f"/v1/models/{name}:predict"
        self.infer_path = f"/v2/models/{name}/infer"
        limits = httpx.Limits(max_connections=None)
        # It speaks no TLS, and reading the system's certificates takes longer than most tests.
        self.http = httpx.Client(timeout=PATIENCE, limits=limits, verify=_NO_CERTIFICATES)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def connect(self, prefix=""):
        """Wait until the server's log has its addresses, and send requests there."""
        addresses = self.logged(r"REST on \S+:(\d+)(?: and gRPC on (\S+))?\.")
        self.port, self.grpc = int(addresses[1]), addresses[2]
        self.url = f"http://127.0.0.1:{self.port}{prefix}"
        self.http.base_url = self.url

    def close(self):
        self.http.close()
        print(self.log[-6000:])  # pytest shows it when a test fails

    def has_ended(self):
        raise NotImplementedError

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def logged(self, pattern):
        """Wait until the log matches `pattern`, and return the match."""

        def search():
            has_ended = self.has_ended()
            match = re.search(pattern, self.log)
            assert match or not has_ended, self.log
            return match

        return eventually(search, pattern)

    def post(self, *instances, **parameters):
        body = {"instances": instances, "parameters": parameters}
        return self.http.post(self.predict_path, json=body)

    def predict(self, *instances, **parameters):
        reply = self.post(*instances, **parameters)
        assert reply.status_code == 200, reply.text
        return reply.json()["predictions"]

    def answer(self, instance, **parameters):
        return self.predict(instance, **parameters)[0]["answer"]

    @contextlib.contextmanager
    def unread(self, body, path=None):
        """Send a request, and hang up at the end of the block."""
        data, path = json.dumps(body).encode(), path or self.predict_path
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

    def metric(self, name, **labels):
        """Return the sum of the samples of `seqserve_NAME` that have these labels."""
        # Tests poll this, and parsing the whole page would take a core from the server.
        lines = re.findall(rf"^seqserve_{name}[{{ ].*\n", self.http.get("/metrics").text, re.M)
        values = [
            sample.value
            for family in text_string_to_metric_families("".join(lines))
            for sample in family.samples
            if labels.items() <= sample.labels.items()
        ]
        assert values, f"no metric {name} {labels}"
        return sum(values)


class Server(Client):
    """A server of the test's own, started as a user starts it.

    With `faulty`, it is the drill's server, in which faults can be injected.
    """

    def __init__(self, command=None, *, wait=True, faulty=False, env=None, cwd=None, **settings):
        self._scratch = tempfile.TemporaryDirectory()
        super().__init__(Path(self._scratch.name))
        if command is None:
            drill = [sys.executable, "-m", "seqserve.commands.drill.server", str(self.folder)]
            command = drill if faulty else [SEQSERVE, "serve"]
            settings = {"http_port": 0, "grpc_port": 0, "threads": 1} | settings
        command = [*map(str, command), *flags(**settings)]
        self.process = self._start(command, os.environ | (env or {}), cwd)
        try:
            self.connect()
            if wait:
                self.logged("Ready")
        except BaseException:
            self.close()
            raise

    def _start(self, command, env, cwd):
        with (self.folder / "log").open("w") as log:
            return subprocess.Popen(
                command, stdout=log, stderr=log, env=env, cwd=cwd, start_new_session=True
            )

    def close(self):
        self.process.kill()
        self.process.wait()
        super().close()
        self._scratch.cleanup()

    def has_ended(self):
        return self.process.poll() is not None

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)


class ForkedServer(Server):
    """A server of the test's own, forked from a process that has imported the front already.

    That saves most of the time of a start. A test of signals, crashes, starting or stopping needs
    a `Server`, and so does one of a variable that is read on import.
    """

    def _start(self, command, env, cwd):
        return ForkedCommand(command, env, cwd, self.folder / "log")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
