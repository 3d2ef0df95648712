"""The drill's handle on its private server."""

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


class Target:
    def __init__(self, pid: int, folder: Path, url: str) -> None:
        self.pid = pid
        self.folder = folder
        self.url = url
        self._client = httpx.Client(base_url=url, timeout=None, trust_env=False)
        self.path = f"/v1/models/{self.status()['model']}:predict"

    def status(self) -> Any:
        return self._client.get("/status").json()

    def predict(self, text: str, **parameters: Any) -> httpx.Response:
        # The server's own default for on_error would hide a refusal in a 200.
        body = {"instances": [text], "parameters": parameters | {"on_error": "fail"}}
        return self._client.post(self.path, json=body)

    @contextlib.contextmanager
    def unanswered(self, caller: str, body: Any) -> Iterator[None]:
        """Sends a request, and hangs up at the end of the block."""
        with contextlib.closing(HTTPConnection(self.url.removeprefix("http://"))) as connection:
            connection.request("POST", self.path, json.dumps(body), {"X-Caller": caller})
            yield


@contextlib.contextmanager
def private_server(flags: dict[str, Any]) -> Iterator[Target]:
    with tempfile.TemporaryDirectory(prefix="seqserve-drill-") as name:
        folder = Path(name)
        flags = {name: value for name, value in flags.items() if name != "api_key"}
        flags |= {"http_port": 0, "enable_grpc": False}
        keyless = os.environ | {"SEQSERVE_API_KEY": ""}
        command = [sys.executable, "-m", "seqserve.commands.drill.server", name]
        command += [f"--{flag}={value}" for flag, value in flags.items()]
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(
                command, stdout=log, stderr=log, start_new_session=True, env=keyless
            )
        try:
            yield Target(process.pid, folder, _url_when_ready(process, folder / "log"))
        except httpx.TransportError:
            raise StartError(f"The server went away: {_last_line(folder / 'log')}") from None
        finally:
            process.kill()  # its workers die with it
            process.wait()


def _url_when_ready(process: subprocess.Popen[bytes], log: Path) -> str:
    while process.poll() is None:
        if found := re.search(r"^curl (http://[^/]+)/", log.read_text(), re.MULTILINE):
            return found[1]
        time.sleep(0.1)
    raise StartError(_last_line(log))


def _last_line(log: Path) -> str:
    return log.read_text().strip().rpartition("\n")[2].removeprefix("seqserve: ")
