"""genienlp's recorded replies and model inputs."""

import json
from functools import cache

import pytest

from seqserve.contract.mention import Mention
from seqserve.front.planning.planner import Planner
from seqserve.settings import load_settings
from support import genie
from support.server import Server

NAME = "x40org-thingpedia-models-defaultx2fen"
# What each `differs` note asks of us: an error's code, or None for an answer.
DIFFERENT = {"both_empty": "invalid_request", "opt_unknown": "invalid_request"}
DIFFERENT |= {"bad_json": "malformed_request", "len_1025": "input_too_long"}
STATUS = dict.fromkeys(["instances_not_list", "body_is_list", "empty_object"], 422)
STATUS |= {"empty_instances": 422, "scalar_num_outputs": 422, "v2_infer_alias": 422}
STATUS |= {"lone_surrogate": 400}


@pytest.fixture
def home(reference, monkeypatch):
    monkeypatch.chdir(reference / "genie")
    return reference / "genie"


def read(home, *names):
    texts = ((home / f"{name}.jsonl").read_text() for name in names)
    return [json.loads(line) for text in texts for line in text.splitlines()]


def facts_of(home, model):
    base = json.loads((home / model / "config.json").read_text())["pretrained_model"]
    return genie.facts(home / model, home / base)


def within(recorded, found):
    """What we found, with only the keys that the record has."""
    if isinstance(recorded, dict):
        return {key: within(value, found.get(key)) for key, value in recorded.items()}
    if isinstance(recorded, list) and len(recorded) == len(found):
        return [within(*pair) for pair in zip(recorded, found, strict=True)]
    return found


FILES = [
    ("head", "head-dies-json", "head-dies-long"),
    ("head-beams",),
    ("july",),
    ("head-realvocab",),
    ("head-addtok",),
]


@pytest.mark.parametrize("names", FILES, ids=lambda names: names[0])
def test_replies_on_stdin(home, names):
    rows = read(home, *names)
    flags = ["--path", rows[0]["model"], *rows[0]["server_flags"]]
    replies = genie.over_stdin([row["request"] for row in rows], *flags)
    for row, reply in zip(rows, replies, strict=True):
        slot = reply.get("instances", [reply])[0]
        if "differs" not in row:
            assert within(row["reply"], reply) == row["reply"], row["name"]
        assert slot.get("code") == DIFFERENT.get(row["name"]), row["name"]
        if row["name"] == "opt_beams":
            assert len(slot["candidates"]) == 3
        if row["name"] == "opt_max_output_length":
            assert slot["usage"]["output_tokens"] == 5


@pytest.mark.parametrize("names", FILES, ids=lambda names: names[0])
def test_model_inputs(home, names):
    rows = [row for row in read(home, *names) if row["name"] not in DIFFERENT]
    facts = facts_of(home, rows[0]["model"])
    planner = cache(lambda model: Planner(load_settings(model=model), facts))
    for row in rows:
        gate, instances = genie.gate_of(planner(row["model"]), row["request"])
        assert [genie.model_text(gate, fields) for fields in instances] == row["model_text"]
        ids = [gate.admit(0, fields, []).ids for fields in instances]
        if row["name"] == "literal_markers":
            assert (ids[0].count(1), ids[0].count(2)) == (0, 2)
        elif "differs" not in row:
            assert ids == [[i for i in padded if i != 1] for padded in row["input_ids"]]


def test_replies_over_http(home):
    command = [genie.GENIENLP, "kfserver", "--path", "model-head", "--inference_name", NAME]
    with Server(command, http_port=0, grpc_port=0, threads=1) as server:
        for row in read(home, "head-kfserver"):
            method = "GET" if row.get("body") is None else "POST"
            reply = server.http.request(method, row["path"], content=row.get("body"))
            if "differs" in row:
                assert reply.status_code == STATUS.get(row["name"], 200), row["name"]
            else:
                assert reply.status_code == row["status"], row["name"]
                if reply.is_success:
                    recorded = json.loads(row["reply"])
                    assert within(recorded, reply.json()) == recorded
            if row["name"] in ("too_long", "one_long_in_batch"):
                assert "input_too_long" in [p.get("code") for p in reply.json()["predictions"]]


@pytest.mark.parametrize("name", ["ned-head", "ned-july"])
def test_entity_text(home, tmp_path, name):
    database = home / "ned-database"
    types = json.loads(next(database.rglob("qid2typenames.json")).read_text())
    settings = {"annotator": "none", "database_dir": database}
    settings["type_mapping"] = home / "database_files" / "almond_type_mapping.json"
    settings["banned_phrases"] = home / "database_files" / "banned_phrases.txt"
    rows = read(home, name)
    facts = {model: facts_of(home, model) for model in {row["model"] for row in rows}}
    texts = {}
    for number, row in enumerate(rows):
        mode = row["forced_normalize"]
        config = row["config"] | ({"ned_normalize_types": mode} if mode else {})
        model = genie.changed(home / row["model"], tmp_path / str(number), **config)
        body = {key: row[key] for key in ("task", "context", "question")}
        gate, (fields,) = genie.gate(facts[row["model"]], body, model=model, **settings)
        mentions = [
            Mention(start, start + len(m["alias"]), qid, None, tuple(types[qid]), probability)
            for m in row["mentions"]
            for start in [row["question"].index(m["alias"])]
            for qid, probability in m["candidates"]
        ]
        text = texts[row["case"], row["question"]] = genie.model_text(gate, fields, mentions)
        if "differs" not in row:
            assert text == row["model_text"], row["case"]
        elif "stray" in row["differs"]:
            assert text == row["model_text"].replace(" <e> </e>", "", 1)
    for (case, question), text in texts.items():
        if case == "head append soft in config":
            assert text == texts["head append as trained soft", question]
