"""Starts the drill's private server, and calls it."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import httpx

from seqserve.contract.errors import StartError

_LOG_POLL_SECONDS = 0.1
# A server logs an example request once it is ready.
_URL_IN_EXAMPLE = re.compile(r"^curl (http://[^/]+)/", re.MULTILINE)


class PrivateServer:
    """A client of a private server that is ready."""

    def __init__(self, pid: int, folder: Path, url: str) -> None:
        self.pid = pid
        self.folder = folder  # where its stages look for the files that arm a fault
        self.url = url
        self._client = httpx.Client(base_url=url, timeout=None, trust_env=False)
        self.predict_path = f"/v1/models/{self.status()['model']}:predict"

    def status(self) -> Any:
        """Return the body of its /status."""
        return self._client.get("/status").json()

    def predict(self, text: str, **parameters: Any) -> httpx.Response:
        """Send one text to the first model, and return the reply, whatever its status is."""
        # If the server's default were on_error=partial, a refusal would hide in a 200.
        body = {"instances": [text], "parameters": parameters | {"on_error": "fail"}}
        return self._client.post(self.predict_path, json=body)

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
        process = _start(flags, folder, log)
        try:
            yield PrivateServer(process.pid, folder, _wait_for_url(process, log))
        except httpx.TransportError:
            raise StartError(f"The server went away: {_last_line(log)}") from None
        finally:
            process.kill()  # its workers die with it
            process.wait()


def _start(flags: dict[str, Any], folder: Path, log: Path) -> subprocess.Popen[bytes]:
    # The usual state_dir has a real server's documents, which this one would take over or sweep.
    flags = flags | {"http_port": 0, "enable_grpc": False, "state_dir": folder / "state"}
    flags["log_format"] = "text"  # its address is read from its log
    flags.pop("api_key", None)
    command = [sys.executable, "-m", "seqserve.commands.drill.server", str(folder)]
    command += _as_arguments(flags)
    without_key = os.environ | {"SEQSERVE_API_KEY": ""}
    with log.open("w") as file:
        return subprocess.Popen(
            command, stdout=file, stderr=file, start_new_session=True, env=without_key
        )


def _as_arguments(flags: dict[str, Any]) -> list[str]:
    """Return the flags as a command line. Lists take turns, as catalogs and their columns do."""
    lists = {name: value for name, value in flags.items() if isinstance(value, list)}
    pairs = [(name, value) for name, value in flags.items() if name not in lists]
    for values in zip(*lists.values(), strict=True):
        pairs += zip(lists, values, strict=True)
    return [f"--{name}={value}" for name, value in pairs]


def _wait_for_url(process: subprocess.Popen[bytes], log: Path) -> str:
    while process.poll() is None:
        if match := _URL_IN_EXAMPLE.search(log.read_text()):
            return match[1]
        time.sleep(_LOG_POLL_SECONDS)
    raise StartError(_last_line(log))


def _last_line(log: Path) -> str:
    return log.read_text().strip().rpartition("\n")[2].removeprefix("seqserve: ")
