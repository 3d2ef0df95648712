"""As much of a model hub as a download needs, on loopback."""

import contextlib
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NAME = "team/model"


def _hash(data):
    return hashlib.sha1(data).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        listing = re.fullmatch(rf"/api/models/{NAME}(?:/revision/(\w+))?(?:\?.*)?", self.path)
        file = re.fullmatch(rf"/{NAME}/resolve/(\w+)/(.+)", self.path)
        if not (found := listing or file):
            return self._send(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        if not (folder := self.server.revisions.get(found[1] or "main")):
            return self._send(404, b"{}", {"X-Error-Code": "RevisionNotFound"})
        commit = _hash(bytes(folder))
        if listing:
            files = [{"rfilename": path.name} for path in folder.iterdir()]
            return self._send(200, json.dumps({"id": NAME, "siblings": files}).encode(), {})
        data = (folder / file[2]).read_bytes()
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


def environment(port, home):
    hub = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HUB_OFFLINE": "0", "HF_TOKEN": ""}
    return hub | {"HF_HOME": str(home), "HF_HUB_CACHE": str(home / "hub"), "no_proxy": "127.0.0.1"}


@contextlib.contextmanager
def serving(home, **revisions):
    """Each revision of NAME is a folder. Gives the variables that lead a client here."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as hub:
        hub.revisions = revisions | {_hash(bytes(path)): path for path in revisions.values()}
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield environment(hub.server_port, home)
        finally:
            hub.shutdown()
