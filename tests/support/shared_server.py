"""One server for the whole run, on which a test file can have a model with settings of its own.

A file declares its model with `shared_model`. Every worker collects every file, so each knows all
the names, and the first that needs one starts the server. A name is loaded at its first request,
and names with the same weights share their workers. So a test here may count what its own name
did, but must leave the workers and the queue alone.
"""

import contextlib
import json
import re
import subprocess

import psutil
import pytest

from support import run_folder
from support.server import SEQSERVE, Client, are_gone, eventually, flags

_declared = {}
_preloaded = set()


def shared_model(name, *, preload=False, **settings):
    """Return a fixture that gives a client of the model `name`, which has these settings.

    A function among the values, such as `models.bart`, stands for the folder that it builds.
    With `preload` it is loaded at the server's start, when its languages are tried too.
    """
    assert _declared.setdefault(name, settings) == settings, f"{name} is taken"
    if preload:
        _preloaded.add(name)

    @pytest.fixture(scope="module")
    def client_of_model():
        folder = run_folder.built_once(shared_server)
        with SharedModel(folder, name) as client:
            yield client
            assert client.metric("requests_total", code="internal_error") == 0
            assert client.restarts() == 0

    return client_of_model


class SharedModel(Client):
    """A client of one name. Its URL has that name's prefix, and its metrics are that name's."""

    def __init__(self, folder, name):
        super().__init__(folder, name)
        self._process = psutil.Process(int((folder / "pid").read_text()))
        self.connect(prefix=f"/models/{name}")
        self.logged("Ready")
        reply = self.http.post(f"/v2/repository/models/{name}/load")
        assert reply.status_code == 200, self.log

    def has_ended(self):
        return are_gone([self._process])

    def metric(self, name, **labels):
        return super().metric(name, model=self.name, **labels)

    def restarts(self):
        """Count those of every model, since a pool counts under the name that loaded it.

        Helpers are left out. Tests send them patterns and schemas that are meant to end them.
        """
        of_models = r'^seqserve_worker_restarts_total{.*stage="(?:annotate|generate)".*} (.+)$'
        counts = re.findall(of_models, self.http.get("/metrics").text, re.M)
        assert counts
        return sum(map(float, counts))


def shared_server(folder):
    """Start the server, with its log and its process id in `folder`."""
    models = {
        name: {
            setting: run_folder.built_once(value) if callable(value) else value
            for setting, value in settings.items()
        }
        for name, settings in _declared.items()
    }
    command = [SEQSERVE, "serve", f"--models={json.dumps(models, default=str)}"]
    command += flags(preload=",".join(_preloaded), model_control=True)
    command += flags(http_port=0, grpc_port=0, threads=1)
    # The shell leaves it an orphan. Some tests check that their worker has gained no descendant.
    detach = ': >log; "$@" >log 2>&1 & echo $! >pid'
    subprocess.run(["sh", "-c", detach, "sh", *command], cwd=folder, start_new_session=True)


def stop():
    """Kill the server if it was started, and wait for its workers to go."""
    folder = run_folder.path() / shared_server.__name__
    with contextlib.suppress(FileNotFoundError, psutil.NoSuchProcess):
        server = psutil.Process(int((folder / "pid").read_text()))
        if folder.samefile(server.cwd()):  # or it has ended, and its id is another's
            family = [server, *server.children(recursive=True)]
            server.kill()
            eventually(lambda: are_gone(family), "the shared server to end")
