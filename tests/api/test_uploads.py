"""Glossaries and documents in `state_dir`, across replicas, kills and time."""

import json
import os
import signal
import threading
import weakref

import httpx
import pytest

from seqserve import Settings
from seqserve.api.uploads import document_files, glossaries
from seqserve.api.uploads.folder import StateFolder
from seqserve.request.errors import OverloadedError, QuotaExceededError
from support.server import ForkedServer, Server, eventually
from support.translators import COPYING
from support.uploads import PAIR, ask, has_ended, until, upload

LONG = "".join(f"The dog number {n} is here. " * 3 + "\n\n" for n in range(1200))


@pytest.fixture
def start(copier, tmp_path):
    servers = []

    def start(kind=ForkedServer, **settings):
        servers.append(kind(model=copier, **{"state_dir": tmp_path} | COPYING | settings))
        return servers[-1]

    yield start
    for server in servers:
        server.close()


def test_replicas_share_glossaries_and_a_kill_in_mid_write_loses_none(start):
    one, other = start(Server), start()
    made = one.http.post(
        "/v2/glossaries", json=PAIR | {"name": "a", "entries": "dog\tHund0"}
    ).json()
    path, asked = f"/v3/glossaries/{made['glossary_id']}", PAIR | {"text": "the dog"} | made

    def translated():
        return other.http.post("/v2/translate", json=asked).json()["translations"][0]["text"]

    assert translated() == "the Hund0"
    filler, written = "".join(f"\nterm {n}\tWort {n}" for n in range(20_000)), [0]

    def rewrite():
        with pytest.raises(httpx.TransportError):  # noqa: PT012
            while True:
                entries = f"dog\tHund{written[-1] + 1}{filler}"
                one.http.put(f"{path}/dictionaries", json=PAIR | {"entries": entries})
                written.append(written[-1] + 1)

    (writer := threading.Thread(target=rewrite)).start()
    eventually(lambda: len(written) > 3)
    one.process.kill()
    writer.join()
    assert translated() in (f"the Hund{written[-1]}", f"the Hund{written[-1] + 1}")
    assert other.http.get(path).json()["dictionaries"][0]["entry_count"] == 20_001
    assert other.http.delete(path).status_code == 204


def test_a_document_outlasts_the_deadline_a_stop_and_a_kill(start, tmp_path):
    first, second = start(Server, request_timeout=2), start(Server, request_timeout=2)
    handle = upload(first, LONG)
    until(first, handle, lambda status: status.get("progress"))
    assert ask(first, handle, "/result").status_code == 503
    assert first.answer("hello there") == "hello there"
    first.process.send_signal(signal.SIGTERM)
    assert first.process.wait() == 0
    until(second, handle, lambda status: status.get("progress"))
    second.process.kill()
    third = start(Server, request_timeout=2)
    eventually(lambda: list(tmp_path.glob("documents/*/output")))  # with nobody asking
    assert until(third, handle, has_ended)["status"] == "done"
    assert ask(third, handle, "/result").text == LONG
    assert not list(tmp_path.glob("documents/*/input"))

    (fetched,) = tmp_path.glob("documents/*/fetched")
    os.utime(fetched, (0, 0))
    assert ask(third, handle, "/result").status_code == 404
    start(Server)
    eventually(lambda: not fetched.parent.exists())


def test_what_version_1_stored_opens(start, tmp_path):
    owner, id_ = "e3b0c44298fc", "0" * 8 + "-0000" * 3 + "-" + "0" * 12
    about = {"version": 1, "name": "a", "id": id_, "created": "2026-01-01T00:00:00.000000Z"}
    about |= {"counts": {"en-de": 1}, "revision": "a"}
    (tmp_path / "glossaries" / owner).mkdir(parents=True)
    (tmp_path / "glossaries" / owner / f"{id_}.jsonl").write_text(
        f'{json.dumps(about)}\n{{"a":"b"}}\n'
    )
    job = {"version": 1, "name": "a.txt", "source": "en", "target": "de", "caller": "a"}
    job |= {"key_name": "", "status": "translating"}
    job["key_digest"] = "ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb"
    for starts in (1, 3):
        (folder := tmp_path / "documents" / (owner + str(starts) * 20)).mkdir(parents=True)
        files = {
            "job.json": json.dumps(job | {"starts": starts}),
            "input": "Hi.",
            "terms.json": "{}",
        }
        for name, text in files.items():
            (folder / name).write_text(text)
    server = start()
    assert server.http.get(f"/v2/glossaries/{id_}/entries").text == "a\tb"
    good, bad = ({"document_id": owner + n * 20, "document_key": "a"} for n in "13")
    assert until(server, good, has_ended)["billed_characters"] == 3
    assert "ended 3 times" in until(server, bad, has_ended)["error_message"]


def test_a_document_needs_its_key_and_its_owner(start):
    server = start(api_key=json.dumps({"ann": "a", "bob": "b"}))
    handle = upload(server, "Hi.", authorization="DeepL-Auth-Key a")
    tries = [(handle, "a"), (handle, "b"), (handle | {"document_key": "0" * 64}, "a")]
    replies = [ask(server, own, authorization=f"DeepL-Auth-Key {key}") for own, key in tries]
    assert [reply.status_code for reply in replies] == [200, 404, 404]


def test_with_no_state_dir_uploads_are_refused_and_not_offered(start):
    server = start(state_dir="none")
    assert "set state_dir" in upload(server, LONG)["message"]
    assert server.http.get("/v3/languages?resource=glossary").json() == []
    assert not server.http.get("/frontend/settings").json()["filesTranslation"]


def test_a_deleted_glossarys_terms_leave_the_memory_of_every_replica(tmp_path):
    folder = StateFolder(Settings(state_dir=str(tmp_path)))
    store, replica = glossaries.GlossaryStore(folder), glossaries.GlossaryStore(folder)
    made = store.create("a", {"en-de": {"dog": "Hund"}})
    terms, replicas_terms = (weakref.ref(side.terms(made.id, "en-de")) for side in (store, replica))
    assert terms() is store.terms(made.id, "en-de")
    store.delete(made.id)
    replica.sweep()
    assert (terms(), replicas_terms()) == (None, None)


def test_counts_and_bytes_have_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(glossaries, "MAX_GLOSSARIES", 1)
    monkeypatch.setattr(document_files, "MAX_OWNER_BYTES", 1000)
    store = glossaries.GlossaryStore(folder := StateFolder(Settings(state_dir=str(tmp_path))))
    made = store.create("a", {"en-de": {"a": "b"}})
    with pytest.raises(QuotaExceededError, match="may keep 1 glossaries"):
        store.create("b", {"en-de": {"a": "b"}})
    with pytest.raises(QuotaExceededError, match="up to 10 MiB"):
        store.change(made.id, lambda _, own: own["en-de"].update(c="d" * (10 << 20)))
    assert store.read(made.id) == (made, {"en-de": {"a": "b"}})
    job = document_files.DocumentJob("a.txt", "en", "de", "a", "")
    document_files.DocumentFiles.create(folder, job, bytes(500), {})
    with pytest.raises(OverloadedError, match="documents"):
        document_files.DocumentFiles.create(folder, job, bytes(500), {})
