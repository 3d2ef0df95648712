"""Starts the drill's private server, and calls it."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import httpx

from seqserve.contract.errors import StartError

PRESSURE_FILE = "pressure"  # while it is in the server's folder, its cgroup seems full
_LOG_POLL_SECONDS = 0.1
_PIPE_BYTES = 4096  # the least, so that a few lines fill it
# A server logs an example request once it is ready.
_URL_IN_EXAMPLE = re.compile(r"^curl (http://[^/]+)/", re.MULTILINE)


class PrivateServer:
    """A client of a private server that is ready."""

    def __init__(self, pid: int, folder: Path, url: str, log_reading: "threading.Lock") -> None:
        self.pid = pid
        self.log_reading = log_reading  # whoever holds it keeps the log from being read
        self.folder = folder  # where its stages look for the files that arm a fault
        self.url = url
        self._client = httpx.Client(base_url=url, timeout=None, trust_env=False)
        self.predict_path = f"/v1/models/{self.status()['model']}:predict"

    def status(self) -> Any:
        """Return the body of its /status."""
        return self._client.get("/status").json()

    def predict(self, *texts: str, **parameters: Any) -> httpx.Response:
        """Send texts to the first model, and return the reply, whatever its status is."""
        # If the server's default were on_error=partial, a refusal would hide in a 200.
        body = {"instances": texts, "parameters": parameters | {"on_error": "fail"}}
        return self._client.post(self.predict_path, json=body)

    def language_pair(self) -> tuple[str, str] | None:
        """Return a pair that it translates, if it has any."""
        languages = self._client.get("/languages")
        for source in languages.json() if languages.is_success else ():
            for target in source["targets"]:
                return source["code"], target
        return None

    def upload(self, text: str) -> dict[str, str]:
        """Upload a text file to be translated, and return its id and its key."""
        form = dict(zip(("source_lang", "target_lang"), self.language_pair() or (), strict=True))
        while True:
            reply = self._client.post("/v2/document", data=form, files={"file": ("a.txt", text)})
            if reply.status_code != httpx.codes.SERVICE_UNAVAILABLE:  # as while its disk is full
                return dict(reply.json())
            time.sleep(_LOG_POLL_SECONDS)

    def document_status(self, handle: dict[str, str]) -> str | None:
        """Return the status of an uploaded document. Once it is done, it is fetched."""
        path = f"/v2/document/{handle.get('document_id')}"
        status: str | None = self._client.post(path, json=handle).json().get("status")
        if status == "done" and not self._client.post(f"{path}/result", json=handle).is_success:
            return None
        return status

    @contextlib.contextmanager
    def unanswered(self, caller: str, body: Any) -> Iterator[None]:
        """Send a request, and hang up at the end of the block without reading its reply."""
        with contextlib.closing(HTTPConnection(self.url.removeprefix("http://"))) as connection:
            connection.request("POST", self.predict_path, json.dumps(body), {"X-Caller": caller})
            yield


@contextlib.contextmanager
def private_server(flags: dict[str, Any]) -> Iterator[PrivateServer]:
    """Run a server with these settings for the length of the block, on a free port with no key.

    Raises StartError, with the last line of its log, if it does not start or if it goes away.
    """
    with tempfile.TemporaryDirectory(prefix="seqserve-drill-") as folder_name:
        folder = Path(folder_name)
        log = folder / "log"
        process, log_reading = _start(flags, folder), threading.Lock()
        log.touch()
        copier = threading.Thread(target=_copy_log, args=(process, log, log_reading), daemon=True)
        copier.start()
        try:
            yield PrivateServer(process.pid, folder, _wait_for_url(copier, log), log_reading)
        except httpx.TransportError:
            raise StartError(f"The server went away: {_last_line(log)}") from None
        finally:
            process.kill()  # its workers die with it
            process.wait()


def _start(flags: dict[str, Any], folder: Path) -> subprocess.Popen[bytes]:
    # The usual state_dir has a real server's documents, which this one would take over or sweep.
    flags = flags | {"http_port": 0, "enable_grpc": False, "state_dir": folder / "state"}
    flags["log_format"] = "text"  # its address is read from its log
    flags.pop("api_key", None)
    command = [sys.executable, "-m", "seqserve.commands.drill.server", str(folder)]
    command += _as_arguments(flags)
    unset = dict.fromkeys(("SEQSERVE_API_KEY", "SEQSERVE_TLS_CERTIFICATE", "SEQSERVE_TLS_KEY"), "")
    return subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pipesize=_PIPE_BYTES,
        start_new_session=True,
        env=os.environ | unset,
    )


def _copy_log(process: subprocess.Popen[bytes], log: Path, log_reading: "threading.Lock") -> None:
    """Be the server's log collector, until the server has ended."""
    assert process.stdout is not None
    with process.stdout, log.open("ab", buffering=0) as file:
        while data := os.read(process.stdout.fileno(), _PIPE_BYTES):
            with log_reading:
                file.write(data)


def _as_arguments(flags: dict[str, Any]) -> list[str]:
    """Return the flags as a command line. Lists take turns, as catalogs and their columns do."""
    lists = {name: value for name, value in flags.items() if isinstance(value, list)}
    pairs = [(name, value) for name, value in flags.items() if name not in lists]
    for values in zip(*lists.values(), strict=True):
        pairs += zip(lists, values, strict=True)
    return [f"--{name}={value}" for name, value in pairs]


def _wait_for_url(copier: threading.Thread, log: Path) -> str:
    while copier.is_alive():
        if match := _URL_IN_EXAMPLE.search(log.read_text()):
            return match[1]
        time.sleep(_LOG_POLL_SECONDS)
    raise StartError(_last_line(log))


def _last_line(log: Path) -> str:
    return log.read_text().strip().rpartition("\n")[2].removeprefix("seqserve: ")
