"""An operator's own annotator in production: beside a built-in one, and with its database away."""

import errno
import json
import math
import signal
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import requests

import seqserve
from seqserve.contract.annotation import AnnotatorUnavailable
from seqserve.contract.errors import is_retryable
from seqserve.contract.mention import Mention
from seqserve.stages.annotate import custom
from seqserve.stages.annotate.custom import AnnotatorChain
from support.server import PREDICT, ForkedServer, Server, error_of, eventually

ORDERS = "support.annotators:Orders"
TEXT = "Oakden #7 went to Vale."


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    path = tmp_path_factory.mktemp("catalog") / "shops.csv"
    path.write_text("id,title\noakden,Oakden\nvale,Vale\n")
    return path


@pytest.fixture(scope="module")
def shop(bart, catalog, tmp_path_factory):
    """It starts while the database is down."""
    folder = tmp_path_factory.mktemp("shop")
    (folder / "down").touch()
    settings = {"annotator": f"{ORDERS},catalog", "catalog": catalog, "log_format": "json"}
    with Server(model=bart, cwd=folder, **settings) as server:
        error_of(server.post(TEXT), 503, "unavailable")
        (folder / "down").unlink()
        server.cwd = folder
        yield server


def entities(server, text):
    return [(entity["text"], entity["id"]) for entity in server.predict(text)[0]["entities"]]


def record_with(server, text):
    return json.loads(server.logged(rf".*{text}.*")[0])


def test_it_runs_beside_the_catalog_and_the_earlier_one_wins(shop):
    assert entities(shop, TEXT) == [("Oakden #7", None), ("Vale", "vale")]
    status = shop.status()
    assert (status["annotators"], status["catalog"]["entities"]) == ([ORDERS, "catalog"], 2)


def test_a_later_annotator_fills_only_the_gaps():
    chain = AnnotatorChain(["ner", ORDERS], "cpu", lambda: None)
    tagged = [Mention(0, 20), Mention(2, 4)]
    (mentions,) = chain.complete(["Oakden and Vale sent #7 to me #8"], [tagged])
    assert [(mention.start, mention.end) for mention in mentions] == [(0, 20), (2, 4), (27, 32)]


class Lookup:
    """It never reconnects, and its driver's errors have no ConnectionError behind them."""

    def __init__(self, device):
        self.database = sqlite3.connect("file:orders.db?mode=ro", uri=True)

    def annotate(self, texts):
        if texts == ["no order"]:
            return [[]]
        spans = self.database.execute("select start, end from spans").fetchall()
        return [[Mention(*span) for span in spans] for _ in texts]


def test_a_drivers_error_is_an_outage_and_a_dead_connection_is_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chain = AnnotatorChain([f"{__name__}:Lookup"], "cpu", lambda: None)

    def is_down():
        return isinstance(chain.complete([TEXT], [[]])[0], AnnotatorUnavailable)

    assert is_down()  # in the constructor
    Path("orders.db").touch()
    assert is_down()  # in `annotate`, and from now on it holds this empty file
    Path("orders.db").unlink()
    with closing(sqlite3.connect("orders.db")) as database:
        database.executescript("create table spans as select 0 as start, 6 as end")
    monkeypatch.setattr(custom, "REMAKE_AFTER_SECONDS", math.inf)
    assert is_down()
    monkeypatch.setattr(custom, "REMAKE_AFTER_SECONDS", 0)
    assert chain.complete(["no order"], [[]]) == [[]]  # which says nothing of its connection
    assert chain.complete([TEXT], [[]]) == [[Mention(0, 6)]]


@pytest.mark.parametrize(
    ("error", "is_outage"),
    [
        (socket.gaierror(socket.EAI_NONAME, "no such host"), True),
        (OSError(errno.EHOSTUNREACH, "no route"), True),
        (requests.ConnectionError(), True),
        (sqlite3.IntegrityError(), False),
        (FileNotFoundError(errno.ENOENT, "no such file"), False),
    ],
)
def test_which_errors_are_outages(error, is_outage):
    assert is_retryable(error) == is_outage


def test_an_outage_is_a_503_and_nobody_is_blamed(shop):
    (shop.cwd / "down").touch()
    try:
        for attempt in range(4):
            body, headers = {"instances": [TEXT]}, {"x-request-id": f"outage{attempt}"}
            reply = shop.http.post(PREDICT, json=body, headers=headers)
            error_of(reply, 503, "unavailable")
            assert reply.headers["retry-after"]
    finally:
        (shop.cwd / "down").unlink()
    assert shop.post(TEXT).is_success
    assert (shop.restarts(), shop.metric("quarantined_inputs")) == (0, 0)
    record = record_with(shop, "id=outage0 The annotator")
    assert record["request_id"] == "outage0"
    assert "LookupError\n" in record["message"]
    assert "in _connect" in record["message"]


def test_one_texts_outage_costs_the_others_nothing(shop):
    before = shop.metric("instances_total", outcome="unavailable")
    first, second, third = shop.predict("order #12", "order #13", "order #14", on_error="partial")
    assert (first["entities"][0]["text"], third["entities"][0]["text"]) == (
        "order #12",
        "order #14",
    )
    assert (second["code"], second["details"]) == ("unavailable", [{"instance": 1}])
    assert shop.metric("instances_total", outcome="unavailable") == before + 1


def test_a_bug_is_one_record_and_sighup_empties_the_quarantine(shop):
    headers = {"x-request-id": "bug"}
    reply = shop.http.post(PREDICT, json={"instances": ["order #99"]}, headers=headers)
    error_of(reply, 422, "input_crashes_model")
    record = record_with(shop, "It raised KeyError")
    assert (record["request_ids"], "in annotate" in record["message"]) == (["bug"], True)
    assert "my secret" not in shop.log
    assert '"seqserve.stderr"' not in shop.log

    (shop.cwd / "fixed").touch()
    error_of(shop.post("order #99"), 422, "input_crashes_model")
    shop.process.send_signal(signal.SIGHUP)
    eventually(lambda: shop.post("order #99").is_success)


def test_the_status_leaves_out_what_an_own_annotator_has_replaced(bart, tagger, catalog, tmp_path):
    (tmp_path / "seqserve.toml").write_text(
        f'version = 1\ngenerator = "{bart}"\nannotator = "ner"\n'
        f'annotator_model = "{tagger}"\ncatalog = "{catalog}"\n'
    )
    with ForkedServer(model=tmp_path, annotator=ORDERS) as server:
        assert (server.status()["annotators"], server.status()["catalog"]) == ([ORDERS], None)
        assert server.logged(r"annotator +(\S.*)\n  devices")[1] == ORDERS
        server.logged(f"To run both, list them, as in ner,{ORDERS}")


@pytest.mark.parametrize("annotator", ["ner,catalog", f"none,{ORDERS}", [ORDERS, ORDERS], "a,b"])
def test_a_list_has_one_built_in_annotator_at_most(annotator):
    with pytest.raises(seqserve.StartError, match="Bad setting: annotator"):
        seqserve.load(annotator=annotator)


def test_the_default_model_keeps_its_catalog_beside_your_own():
    assert seqserve.Settings(annotator=["ner", ORDERS]).catalog
    assert not seqserve.Settings(annotator=ORDERS).catalog
