"""Entities with no generation, real tables, and a catalog that changes."""

import json
import signal
import threading

import pytest

from support.server import (
    INFER,
    ForkedServer,
    Server,
    error_of,
    eventually,
    flags,
    run_main,
    together,
)


def ids(server, text):
    return {one["text"]: one["id"] for one in server.predict(text)[0]["entities"]}


def test_entities_only_has_no_token_limit(server):
    text = "word " * 2000 + "in lisbon"
    (found,) = server.predict(text, entities_only=True)
    assert (found["answer"], [one["text"] for one in found["entities"]]) == ("", ["lisbon"])
    error_of(server.post("a", entities_only=True, num_beams=2), 422, "invalid_request")


def test_a_server_with_no_generator(tmp_path):
    (table := tmp_path / "t.csv").write_text("CODE;Name;Founded\nAAPL;Apple Inc.;1976\n")
    settings = {"generator": "none", "annotator": "catalog", "catalog": table}
    settings["catalog_columns"] = "id=code,title=NAME,aliases=Code,fields=*"
    with ForkedServer(**settings) as server:
        (found,) = server.predict("Buy Apple")
        assert [(one["id"], one["fields"]) for one in found["entities"]] == [
            ("AAPL", {"Founded": "1976"})
        ]
        assert [worker["stage"] for worker in server.status()["workers"]] == ["annotate"]
        tensor = {"name": "text", "datatype": "BYTES", "shape": [1], "data": ["Buy Apple"]}
        outputs = server.http.post(INFER, json={"inputs": [tensor]}).json()["outputs"]
        assert json.loads(outputs[1]["data"][0]) == found
        body = {"inputs": "Buy Apple", "parameters": {"details": True}}
        assert (
            server.http.post("/generate", json=body).json()["details"]["entities"]
            == found["entities"]
        )
        assert '"AAPL"' in server.http.post("/generate_stream", json=body).text
        assert server.http.get("/info").status_code == 200
        error_of(server.post("a", entities_only=False), 422, "invalid_request")
    assert run_main("predict", "Buy Apple", *flags(**settings)).stdout.startswith(
        "  Apple -> AAPL Apple Inc."
    )


def test_sighup_reloads_the_catalog_under_load(bart, tagger, tmp_path):
    (table := tmp_path / "t.csv").write_text("id,title\n0,Lisbon\n")
    with Server(model=bart, annotator="ner", annotator_model=tagger, catalog=table) as server:
        done, generator = threading.Event(), server.pid("generate")

        def ask():
            seen = []
            while not done.is_set():
                seen.append(ids(server, "in lisbon")["lisbon"])
            return seen

        def change():
            try:
                table.write_text("id,title\n1,Lisbon\n2,Porto\n")
                server.process.send_signal(signal.SIGHUP)
                server.logged("Reloaded the catalog: 2 entities")
                table.write_text("id,title\n3\n")
                server.process.send_signal(signal.SIGHUP)
                server.logged("not reloaded.*line 2")
            finally:
                done.set()

        for seen in together(lambda call: call(), [ask, ask, ask, change])[:3]:
            assert seen == sorted(seen)
            assert set(seen) == {"0", "1"}
        catalog = server.status()["catalog"]
        assert (catalog["source"], catalog["entities"], "line 2" in catalog["error"]) == (
            str(table),
            2,
            True,
        )
        assert (server.pid("generate"), server.restarts()) == (generator, 0)
        eventually(lambda: len(server.descendants()) == 4)


@pytest.mark.parametrize(
    ("table", "columns", "text", "expected"),
    [
        (
            "s-and-p-500.csv",
            "id=Symbol,title=Security,aliases=Symbol,description=GICS Sector",
            "On Monday, Apple, 3M and Coca-Cola all hit their target, unlike MSFT.",
            {"Apple": "AAPL", "3M": "MMM", "Coca-Cola": "KO", "MSFT": "MSFT"},
        ),
        (
            "world-cities.csv.gz",
            "id=geonameid,title=name,description=subcountry+country",
            "It is nice to fly from London, Canada to Valencia in Spain in March.",
            {"London": "6058560", "Valencia": "2509954"},
        ),
    ],
    ids=["companies", "cities"],
)
def test_public_tables(reference, table, columns, text, expected):
    settings = {
        "generator": "none",
        "annotator": "catalog",
        "catalog": reference / "tables" / table,
    }
    assert "--catalog_columns" in run_main("predict", "a", *flags(**settings)).stderr
    with ForkedServer(**settings, catalog_columns=columns) as server:
        assert ids(server, text) == expected
