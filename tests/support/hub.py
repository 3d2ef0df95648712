"""As much of a model hub as a download needs, on loopback."""

import contextlib
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NAME = "team/model"
_ID = r"(?P<name>[\w.-]+/[\w.-]+)"
_LISTING = re.compile(
    rf"/api/models/{_ID}(?:/(?P<kind>revision|tree)/(?P<revision>\w+))?/?(?:\?.*)?"
)
_FILE = re.compile(rf"/{_ID}/resolve/(?P<revision>\w+)/(?P<file>.+)")


def _hash(data):
    return hashlib.sha1(data).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        if status := hub.intercept(self.command, self.path):
            return self._send(status, b"{}", {})
        listing, file = _LISTING.fullmatch(self.path), _FILE.fullmatch(self.path)
        match = listing or file
        is_allowed = not hub.token or self.headers["Authorization"] == f"Bearer {hub.token}"
        if not match or match["name"] not in hub.repositories or not is_allowed:
            return self._send(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        revisions = hub.repositories[match["name"]]
        hub.commits |= {_hash(bytes(folder)): folder for folder in revisions.values()}
        if not (folder := (hub.commits | revisions).get(match["revision"] or "main")):
            return self._send(404, b"{}", {"X-Error-Code": "RevisionNotFound"})
        commit = _hash(bytes(folder))
        if listing:
            body = _describe(listing, folder, commit)
            return self._send(200, json.dumps(body).encode(), {})
        if not (folder / file["file"]).exists():
            return self._send(
                404, b"{}", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
            )
        data = (folder / file["file"]).read_bytes()
        if self.command == "GET":
            hub.downloads.append(file["file"])
        return self._send(200, data, {"X-Repo-Commit": commit, "ETag": _hash(data)})

    do_HEAD = do_GET  # noqa: N815

    def _send(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _describe(listing, folder, commit):
    files = [path for path in folder.iterdir() if path.is_file()]
    if listing["kind"] == "tree":
        return [
            {
                "type": "file",
                "path": path.name,
                "size": path.stat().st_size,
                "oid": _hash(bytes(path)),
            }
            for path in files
        ]
    return {
        "id": listing["name"],
        "sha": commit,
        "siblings": [{"rfilename": path.name} for path in files],
    }


class Hub(ThreadingHTTPServer):
    """Serves `repositories`: for each model's id, a folder for each of its revisions.

    A test may change them, or set `intercept` to answer some requests with a bare status.
    """

    def __init__(self, repositories, port=0, token=None):
        super().__init__(("127.0.0.1", port), _Handler)
        self.repositories, self.token = repositories, token
        self.commits = {}
        self.downloads = []  # the name of each file that was sent
        self.intercept = lambda method, path: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def environment(port, home):
    hub = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HUB_OFFLINE": "0", "HF_TOKEN": ""}
    return hub | {"HF_HOME": str(home), "HF_HUB_CACHE": str(home / "hub"), "no_proxy": "127.0.0.1"}


@contextlib.contextmanager
def serving(home, **revisions):
    """Each revision of NAME is a folder. Gives the variables that lead a client here."""
    with Hub({NAME: revisions}) as hub:
        yield environment(hub.server_port, home)
