"""Redaction through a real server and the batch interfaces, with a model that copies its input."""

import csv
import json

import openpyxl
import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import seqserve
from support import clients
from support.clients import over_grpc, strings
from support.server import ForkedServer, error_of, flags, run_main
from support.translators import COPYING

TEXT = "hello nina simone , call 415-555-2671 or ask nina"
REDACTED = "hello [PERSON_1] , call [PHONE_1] or ask [PERSON_1]"
SECRETS = ("nina", "simone", "2671")


def has_secret(value):
    return any(secret in str(value).lower() for secret in SECRETS)


@pytest.fixture(scope="module")
def settings(copier, tagger):
    return COPYING | {"model": copier, "annotator": "ner", "annotator_model": tagger}


@pytest.fixture(scope="module")
def copying(settings):
    with ForkedServer(**settings, answer_cache="1MiB") as server:
        yield server
        assert not has_secret(server.log.partition("Try it")[2].replace("2671", ""))


def test_the_model_reads_the_redacted_text_and_nothing_else_has_the_values(copying):
    (prediction,) = copying.predict(TEXT, redact=True, details=True, alignment=True)
    assert prediction["redacted"] == prediction["answer"] == REDACTED
    del prediction["tokens"], prediction["logprob"]  # whose digits could be any
    for entity in prediction["entities"]:
        assert REDACTED[entity["start"] : entity["end"]] == entity["text"]
        del entity["probability"]
    assert not has_secret(prediction)
    assert [entity["types"] for entity in prediction["entities"]] == [
        ["PERSON"],
        ["PHONE"],
        ["PERSON"],
    ]


def test_restore_changes_only_the_answer(copying):
    (prediction,) = copying.predict(TEXT, redact=True, restore=True)
    assert (prediction["answer"], prediction["redacted"]) == (TEXT, REDACTED)
    other = "hello chris pratt , call 415-555-2672 or ask chris"  # whose job the cache now has
    assert copying.answer(other, redact=True, restore=True) == other


def test_every_protocol(copying):
    response = over_grpc(copying, clients.request([TEXT], redact="PERSON,PHONE"))
    assert json.loads(strings(response, "prediction")[0])["redacted"] == REDACTED
    body = {"inputs": TEXT, "parameters": {"redact": True, "restore": True}}
    reply = copying.http.post("/generate", json=body).json()
    assert (reply["generated_text"], reply["redacted"]) == (TEXT, REDACTED)
    lines = copying.http.post("/generate_stream", json=body).text.split("data:")[1:]
    assert "".join(json.loads(line)["token"]["text"] for line in lines) == TEXT
    body = {"prompt": TEXT, "max_tokens": 100, "parameters": {"redact": True}}
    (choice,) = copying.http.post("/v1/completions", json=body).json()["choices"]
    assert choice["text"] == choice["redacted"] == REDACTED
    body = {"instances": [TEXT], "parameters": {"redact": True}}
    (count,) = copying.http.post("/v1/models/model:count", json=body).json()["counts"]
    assert count["redacted"] == REDACTED


def test_every_field_is_scanned_with_one_numbering(copying):
    instance = {"context": "chris pratt met nina", "question": "who is nina ?"}
    (prediction,) = copying.predict(instance, redact=True, entities_only=True)
    assert prediction["redacted_fields"] == {
        "context": "[PERSON_1] met [PERSON_2]",
        "question": "who is [PERSON_2] ?",
    }


def test_patterns_add_types(copying):
    patterns = {"order number": r"A-\d+"}
    (prediction,) = copying.predict("nina has A-17", redact=True, redact_patterns=patterns)
    assert prediction["redacted"] == "[PERSON_1] has [ORDER_NUMBER_1]"


@pytest.mark.parametrize(
    ("text", "parameters", "cause"),
    [
        (TEXT, {"redact": ["PERSONS"]}, "a type that nothing finds"),
        (TEXT, {"redact": []}, "at least one type"),
        (TEXT, {"restore": True}, "cannot apply without redact"),
        (TEXT, {"redact_patterns": {"X": "("}}, "not a regular expression"),
        ("nina " + "a" * 60, {"redact_patterns": {"X": r"(a|aa)+\1b$|(a*)*\d"}}, "takes"),
        ("Меня зовут Иван Петров", {"redact": True}, "the tagger cannot read"),
        ("nina " + "dog " * 3000, {"redact": True, "split": "off"}, "tokens"),
    ],
)
def test_what_cannot_be_done_is_refused_and_quotes_nothing(copying, text, parameters, cause):
    error = error_of(reply := copying.post(text, **parameters), 422, reply.json()["code"])
    assert cause in error["error"]
    assert "nina" not in reply.text


def test_a_few_words_that_the_tagger_cannot_read_go(copying):
    (prediction,) = copying.predict("find me Иван Петров now", redact=True, entities_only=True)
    assert prediction["redacted"] == "find me [PERSON_1] now"


def test_an_operator_can_require_it(settings):
    patterns = json.dumps({"CODE": r"A-\d+"})
    with ForkedServer(**settings, require_redaction=True, redact_patterns=patterns) as server:
        assert server.answer(TEXT) == server.answer(TEXT, redact=["IP"]) == REDACTED
        assert server.answer("hello A-17", redact_patterns={"CODE": "zzz"}) == "hello [CODE_1]"
        assert (
            "requires" in error_of(server.post(TEXT, redact=False), 422, "invalid_request")["error"]
        )
        for target in ("de", "en"):
            body = {"q": TEXT, "source": "en", "target": target}
            assert server.http.post("/translate", json=body).json()["translatedText"] == REDACTED
        upload = server.http.post(
            "/v2/document", data={"target_lang": "DE"}, files={"file": ("a.txt", TEXT)}
        )
        assert "cannot be redacted" in upload.text


def test_without_a_tagger_people_are_refused_and_the_rest_works(copier):
    with seqserve.load(copier, threads=1, **COPYING) as runner:
        with pytest.raises(seqserve.PredictionError, match="no tagger that finds people"):
            runner.predict(TEXT, redact=True)
        assert (
            runner.predict("a@b.org", redact=["EMAIL"], entities_only=True)["redacted"]
            == "[EMAIL_1]"
        )
    with pytest.raises(seqserve.SeqserveError, match="no tagger that finds people"):
        seqserve.load(copier, threads=1, require_redaction=True)


def test_a_catalog_and_an_annotator_of_ones_own_add_types(tagger, tmp_path, monkeypatch):
    (tmp_path / "rows.csv").write_text(
        "id,title,types\n1,Nina Simone,singer\n2,Zephyr Kite,project\n"
    )
    (tmp_path / "orders.py").write_text(
        "import re, seqserve\n"
        "class Annotator:\n"
        "    def __init__(self, device): pass\n"
        "    def annotate(self, texts):\n"
        "        if 'down' in texts[0]: raise ConnectionError\n"
        "        return [[seqserve.Mention(*m.span(), types=('order',))"
        " for m in re.finditer(r'A-\\d+', text)] for text in texts]\n"
    )
    monkeypatch.chdir(tmp_path)
    settings = {"annotator": "ner,orders:Annotator", "annotator_model": tagger, "threads": 1}
    with seqserve.load(generator="none", catalog="rows.csv", **settings) as runner:
        text = "Nina Simone ordered A-17 for Zephyr Kite"
        prediction = runner.predict(text, redact=["PERSON", "order", "project"])
        assert prediction["redacted"] == "[PERSON_1] ordered [ORDER_1] for [PROJECT_1]"
        assert not any(entity["id"] for entity in prediction["entities"])
        with pytest.raises(seqserve.PredictionError, match="cannot be annotated now"):
            runner.predict("nina is down", redact=True)


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet", "xlsx"])
def test_predict_copies_no_text_as_it_was(settings, tmp_path, suffix):
    rows = {"n": [1, 2], "Text": [TEXT, "nina " + "dog " * 3000]}
    pq.write_table(pa.table(rows), tmp_path / "in.parquet")
    output = tmp_path / f"out.{suffix}"
    arguments = flags(**settings, input=tmp_path / "in.parquet", output=output, threads=1)
    done = run_main("predict", *arguments, "--redact=true", "--split=off")
    assert "1 answered, 1 failed" in done.stderr
    if suffix == "jsonl":
        lines = map(json.loads, output.read_text().splitlines())
        written = [line | line["input"] for line in lines]
    elif suffix == "csv":
        written = list(csv.DictReader(output.read_text("utf-8-sig").splitlines()))
    elif suffix == "parquet":
        written = pq.read_table(output).to_pylist()
    else:
        header, *cells = openpyxl.load_workbook(output).active.values
        written = [dict(zip(header, row, strict=True)) for row in cells]
    assert written[0]["Text"] == written[0]["redacted"] == REDACTED
    assert not written[1]["Text"]
    assert "nina" not in str(written) + done.stderr


def test_a_batch_predictor_replaces_its_text_column(settings):
    others = {name: value for name, value in settings.items() if name != "model"}
    predictor = seqserve.BatchPredictor(settings["model"], {"redact": True}, threads=1, **others)
    try:
        assert predictor(pa.table({"text": [TEXT]}))["text"].to_pylist() == [REDACTED]
        assert predictor(pandas.DataFrame({"text": [TEXT]}))["text"].tolist() == [REDACTED]
    finally:
        predictor.close()
