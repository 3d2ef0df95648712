"""What is uploaded has an owner, outlasts the server's troubles, and costs the front little."""

import io
import json
import resource
import zipfile

import pytest

from support.server import ForkedServer, eventually
from support.translators import COPYING
from support.uploads import PAIR, ask, has_ended, until, upload

GLOSSARY = PAIR | {"name": "a", "entries": "dog\tHund"}


@pytest.fixture(scope="module")
def server(copier, tmp_path_factory):
    settings = {"state_dir": tmp_path_factory.mktemp("state"), "max_document_memory": "150MiB"}
    with ForkedServer(model=copier, **settings, **COPYING) as running:
        running.state_dir = settings["state_dir"]
        yield running


def translated(server, name, data):
    handle = upload(server, data, name)
    status = until(server, handle, has_ended)
    assert status["status"] == "done", status
    return ask(server, handle, "/result").text


def test_only_the_key_that_stored_a_glossary_opens_it(copier, tmp_path):
    def glossaries(key="", create=False, **settings):
        env = {"XDG_STATE_HOME": str(tmp_path)}
        settings |= {"api_key": key} if key else {}
        with ForkedServer(model=copier, env=env, **COPYING, **settings) as server:
            server.http.headers["authorization"] = f"DeepL-Auth-Key {key or 'any'}"
            if create:
                server.http.post("/v2/glossaries", json=GLOSSARY).raise_for_status()
            if "former_api_key" in settings:  # Its first sweep hands the glossary over.
                eventually(lambda: len(list(tmp_path.glob("*/glossaries/*/.lock"))) == 2)
            return len(server.http.get("/v2/glossaries").json()["glossaries"])

    assert glossaries("first", create=True) == 1
    assert glossaries() == 0
    assert glossaries("second") == 0
    assert glossaries("second", former_api_key="first") == 1
    assert glossaries("second") == 1  # it has been handed over for good


def test_a_call_with_no_key_loads_no_model(copier, t5):
    models = json.dumps({"a": {"model": str(copier)} | COPYING, "b": {"model": str(t5)}})
    with ForkedServer(models=models, preload="a", api_key="secret") as server:
        for path in ("/languages", "/frontend/settings"):
            assert server.http.get(path).is_success
        server.http.headers["authorization"] = "Bearer secret"
        assert [model["state"] for model in server.status()["models"]] == ["ready", "unloaded"]


def test_a_document_waits_out_a_full_disk(server):
    text = "".join(f"The dog number {number} is here.\n\n" for number in range(900))
    translated(server, "a.txt", "Hi.")  # This starts the workers, which would inherit the limit.
    handle = upload(server, text)
    limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (len(server.log) + 2000, limits[1]))
    server.logged("A document waits, and will go on. The server cannot write")
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
    assert until(server, handle, has_ended)["status"] == "done"
    assert ask(server, handle, "/result").text == text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.md", "| a | b |\n|---|---|\n" + "| The dog is *here*. | A fox ran. |\n" * 3500),
        ("a.html", "<p>" + "The dog is <b>here</b>. " * 5000 + "</p>"),
        ("a.txt", "the dog, " * 12_000),
    ],
    ids=["a table", "a paragraph", "a sentence"],
)
def test_a_block_of_any_size_runs_in_parts(server, name, text):
    assert len(text) > server.status()["limits"]["max_input_chars"]
    assert translated(server, name, text) == text


def test_a_file_that_needs_too_much_memory_costs_one_upload(server):
    word = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
    body = "<w:p><w:r><w:t>Hi.</w:t></w:r></w:p>" * 1_500_000
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", f"<w:document {word}>{body}</w:document>")
    status = until(server, upload(server, file.getvalue(), "a.docx"), has_ended)
    assert "max_document_memory, 150 MiB" in status["error_message"]
    assert translated(server, "a.txt", "The dog.") == "The dog."


def test_a_damaged_job_is_skipped_and_the_others_go_on(server, copier):
    (folder := server.state_dir / "documents" / ("e3b0c44298fc" + "0" * 20)).mkdir(parents=True)
    (folder / "job.json").write_text('{"version": 1, "name": "a.txt"}')
    (folder / "input").write_text("Hi.")
    with ForkedServer(model=copier, state_dir=server.state_dir, **COPYING) as other:
        eventually(lambda: "is skipped" in other.log)
        assert translated(other, "a.txt", "The fox.") == "The fox."


def test_glossaries_as_forms_with_indexed_keys(server):
    """deepl-node sends its multilingual glossaries so."""

    def form(entries):
        fields = PAIR | {"entries": entries, "entries_format": "tsv"}
        return {f"dictionaries[0].{key}": value for key, value in fields.items()}

    made = server.http.post("/v3/glossaries", data={"name": "a"} | form("dog\tHund")).json()
    path = f"/v3/glossaries/{made['glossary_id']}"
    assert server.http.patch(path, data=form("fox\tFuchs")).is_success
    (dictionary,) = server.http.get(f"{path}/entries", params=PAIR).json()["dictionaries"]
    assert dictionary["entries"] == "dog\tHund\nfox\tFuchs"
