"""DeepL's and LibreTranslate's APIs, through their own clients, on t5-small."""

import json
import subprocess
import urllib.error

import deepl
import httpx
import pytest
from libretranslatepy import LibreTranslateAPI

from seqserve.api.http.app import TRANSLATION_ROUTES
from support import documents
from support.server import BIN, ForkedServer

KEYS = {"ann": "key-of-ann", "bob": "key-of-bob"}
HOUSE, HAUS = "The house is small.", "Das Haus ist klein."
AS_ANN = {"Authorization": f"DeepL-Auth-Key {KEYS['ann']}"}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    with ForkedServer(
        model="google-t5/t5-small", api_key=json.dumps(KEYS), state_dir=state
    ) as server:
        yield server
        assert server.metric("requests_total", code="internal_error") == 0
        assert not any(secret in server.log for secret in (*KEYS.values(), "house"))


def client(server, key=KEYS["ann"]):
    return deepl.DeepLClient(key, server_url=server.url, send_platform_info=False)


def libre(server, path, **fields):
    return server.http.post(path, json={"api_key": KEYS["ann"]} | fields)


def test_deepls_text_languages_and_usage(small):
    own = client(small, KEYS["bob"])
    found = own.translate_text([HOUSE, ""], target_lang="DE", formality="prefer_more", context="a")
    assert [(one.text, one.detected_source_lang) for one in found] == [(HAUS, "EN"), ("", "EN")]
    assert own.get_usage().character.count == found[0].billed_characters == len(HOUSE)
    page = own.translate_text("The <b>house</b>", target_lang="DE", tag_handling="html")
    assert page.text == "Das <b>Haus</b>"
    lines = [
        own.translate_text("The house\nis small.", target_lang="DE", split_sentences=how).text
        for how in ("1", "nonewlines", "0")
    ]
    assert ("\n" in lines[0], lines[1:]) == (True, [HAUS, HAUS])
    assert [one.code for one in own.get_source_languages()] == ["EN"]
    assert [one.code for one in own.get_target_languages()] == ["DE", "FR", "RO"]
    assert len(own.get_glossary_languages()) == 3
    assert small.metric("caller_requests_total", caller="bob", code="ok") >= 8


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"formality": "more"}, "formality is not supported"),
        ({"target_lang": "JA"}, "to de, fr, ro"),
        ({"target_lang": "XX"}, "target_lang is not a language"),
        ({"style_rule": "a"}, "style_id is not supported"),
        ({"tag_handling": "xml"}, "line 1"),
    ],
)
def test_deepls_refusals(small, asked, said):
    with pytest.raises(deepl.DeepLException, match=f"Bad request.*{said}"):
        client(small).translate_text("a <b", **{"target_lang": "DE"} | asked)


def test_each_apis_own_way_with_keys(small):
    with pytest.raises(deepl.AuthorizationException):
        client(small, "wrong").get_usage()
    form = {"text": [HOUSE, HOUSE], "target_lang": "de", "auth_key": KEYS["ann"]}
    assert len(small.http.post("/v2/translate", data=form).json()["translations"]) == 2
    asked = {"q": HOUSE, "source": "en", "target": "de"}
    replies = [libre(small, "/translate", **asked, api_key=key) for key in ("", "wrong", 5)]
    assert [reply.status_code for reply in replies] == [400, 403, 403]
    assert "api_key" in replies[0].json()["error"]
    for route in TRANSLATION_ROUTES:
        reply = small.http.request(route.method, route.path)
        is_open = route.path.startswith(("/languages", "/frontend", "/download_file"))
        assert is_open != ("unauthorized" in str(reply.json()))


def test_glossaries_of_version_2(small):
    ann, bob = client(small), client(small, KEYS["bob"])
    made = ann.create_glossary("Rivers", "EN", "DE", {"bank": "Ufer"})
    asked = {"source_lang": "EN", "target_lang": "DE", "glossary": made.glossary_id}
    assert "Ufer" in ann.translate_text("The bank is wet.", **asked).text
    assert made.glossary_id in [one.glossary_id for one in ann.list_glossaries()]
    assert (ann.get_glossary_entries(made), bob.list_glossaries()) == ({"bank": "Ufer"}, [])
    for attempt in (bob.get_glossary, bob.delete_glossary):
        with pytest.raises(deepl.GlossaryNotFoundException):
            attempt(made)
    with pytest.raises(deepl.DeepLException, match="no such glossary"):
        bob.translate_text("bank", **asked)
    with pytest.raises(deepl.DeepLException, match="no dictionary for en-fr"):
        ann.translate_text("bank", **asked | {"target_lang": "FR"})
    saved = '\ufeffbank,Ufer\r\n\r\n"a, b",c,en,de\r\ndog,chien,en,fr\r\n'
    assert ann.create_glossary_from_csv("CSV", "EN", "DE", saved).entry_count == 2
    with pytest.raises(deepl.DeepLException, match="Row 2 of entries gives an earlier term"):
        ann.create_glossary_from_csv("CSV", "EN", "DE", "a,b\na,c")
    ann.delete_glossary(made)
    with pytest.raises(deepl.GlossaryNotFoundException):
        ann.get_glossary(made)


def test_glossaries_of_version_3(small):
    own, entries = client(small), deepl.api_data.MultilingualGlossaryDictionaryEntries
    made = own.create_multilingual_glossary("a", [entries("en", "de", {"bank": "Ufer"})])

    def translated(target):
        asked = {"source_lang": "EN", "target_lang": target, "glossary": made.glossary_id}
        return own.translate_text("The bank is near the house.", **asked).text

    assert "Hütte" not in translated("DE")
    own.update_multilingual_glossary_dictionary(made, entries("en", "de", {"house": "Hütte"}))
    own.replace_multilingual_glossary_dictionary(made, entries("en", "fr", {"bank": "rive"}))
    assert ("Hütte" in translated("DE"), "rive" in translated("FR")) == (True, True)
    (found,) = own.get_multilingual_glossary_entries(made, "en", "de").dictionaries
    assert deepl.convert_tsv_to_dict(found.entries) == {"bank": "Ufer", "house": "Hütte"}
    own.delete_multilingual_glossary_dictionary(made, source_lang="en", target_lang="de")
    renamed = own.update_multilingual_glossary_name(made, "b")
    assert (renamed.name, [one.target_lang for one in renamed.dictionaries]) == ("b", ["FR"])
    own.delete_multilingual_glossary(made)
    assert made.glossary_id not in [one.glossary_id for one in own.list_multilingual_glossaries()]


def test_the_deepl_command(small, tmp_path):
    def command(*arguments):
        own = [BIN / "deepl", "--server-url", small.url, "--auth-key", KEYS["ann"], *arguments]
        return subprocess.run(own, capture_output=True, text=True, check=True).stdout

    assert command("text", "--to=DE", HOUSE).strip() == HAUS
    (tmp_path / "a.docx").write_bytes(documents.docx())
    command("document", "--to=DE", tmp_path / "a.docx", tmp_path / "out")
    assert documents.word_text(tmp_path / "out/a.docx") == "Ich habe das Buch gelesen.Das Haus"


def test_what_weblate_sends(small):
    with httpx.Client(base_url=small.url, headers=AS_ANN, timeout=100) as http:
        for resource in ("translate_text", "glossary"):
            listed = http.get("/v3/languages", params={"resource": resource}).json()
            assert [one["lang"] for one in listed if one["usable_as_target"]] == ["de", "fr", "ro"]
        assert http.get("/v3/languages?resource=write").json() == []
        pair = {"source_lang": "EN", "target_lang": "DE"}
        own = [pair | {"entries": "folder\tMappe", "entries_format": "tsv"}]
        made = http.post("/v3/glossaries", json={"name": "weblate:1", "dictionaries": own}).json()
        texts = ['Move <x id="5"></x> to the folder &quot;<x id="24"></x>&quot;.', '<x id="0"></x>']
        asked = {"tag_handling": "xml", "ignore_tags": ["x"], "formality": "default"}
        asked |= pair | {"text": texts, "glossary_id": made["glossary_id"], "context": ""}
        first, second = http.post("/v2/translate", json=asked).json()["translations"]
    assert second["text"] == texts[1]
    assert [first["text"].count(n) for n in ('<x id="5"></x>', '<x id="24"></x>', "Mappe")] == [
        1
    ] * 3
    texts = ["test", "Delete [X7X] files from [X22X]?"]
    _, found = libre(small, "/translate", q=texts, source="en", target="de").json()[
        "translatedText"
    ]
    assert (found.count("[X7X]"), found.count("[X22X]"), "Dateien" in found) == (1, 1, True)


def test_libretranslates_client(small):
    own = LibreTranslateAPI(small.url, KEYS["ann"])
    assert own.translate(HOUSE, "EN", "de") == HAUS
    (found,) = own.detect("Ich wohne in einem kleinen Haus am Fluss.")
    assert (found["language"], 80 <= found["confidence"] <= 100) == ("de", True)
    assert {"code": "en", "name": "English", "targets": ["de", "fr", "ro"]} in own.languages()
    with pytest.raises(urllib.error.HTTPError, match="400"):
        own.translate(HOUSE, "en", "ja")


def test_libretranslates_lists_html_detection_and_alternatives(small):
    asked = {"source": "auto", "target": "de", "format": "html", "alternatives": 2}
    found = libre(small, "/translate", q=["The <b>house</b> is small.", "1"], **asked).json()
    assert found["translatedText"] == ["Das <b>Haus</b> ist klein.", "1"]
    assert [one["language"] for one in found["detectedLanguage"]] == ["en", "en"]
    assert [len(own) for own in found["alternatives"]] == [2, 0]
    missing = libre(small, "/translate", q=HOUSE, source="en")
    assert (missing.status_code, missing.json()["error"]) == (400, "target is missing.")
    assert small.http.get("/frontend/settings").json()["keyRequired"]


def test_libretranslates_files(small):
    def send(name, data):
        fields = {"source": "auto", "target": "de", "api_key": KEYS["ann"]}
        return small.http.post("/translate_file", data=fields, files={"file": (name, data)})

    url = send("../../ä b.html", f"<p>{HOUSE}").json()["translatedFileUrl"]
    assert url.startswith(f"{small.url}/download_file/")
    reply = httpx.get(url)
    assert (reply.text, reply.headers["content-type"]) == (f"<p>{HAUS}", "application/octet-stream")
    assert reply.headers["content-disposition"].endswith("''%C3%A4%20b.de.html")
    assert httpx.get(url[:-10]).status_code == 404
    for name, said in (("a.pdf", "should end in"), ("a.json", "line 1")):
        refusal = send(name, "{")
        assert (refusal.status_code, said in refusal.json()["error"]) == (400, True)


def test_the_examples_of_openapi_are_answered(small):
    routes = [route for route in TRANSLATION_ROUTES if route.example and "{" not in route.path]
    assert routes
    for route in routes:
        reply = small.http.post(route.path, json=route.example, headers=AS_ANN)
        assert reply.status_code == route.status


def test_a_server_with_no_translator_says_so(server):
    with pytest.raises(deepl.DeepLException, match="no translator"):
        client(server).translate_text(HOUSE, target_lang="DE")
    for reply in (
        server.http.get("/languages"),
        libre(server, "/translate", q=HOUSE, source="en", target="de"),
    ):
        assert (reply.status_code, "no translator" in reply.json()["error"]) == (400, True)
