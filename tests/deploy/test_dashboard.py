"""Each of the dashboard's queries, on a real Prometheus that scrapes a real server."""

import json
from contextlib import ExitStack

from seqserve.contract.fault_triggers import trigger
from support.chart import render
from support.prometheus import scraping
from support.server import Server, eventually

LONG = {"instances": ["hello"] * 256, "parameters": {"max_new_tokens": 512, "min_new_tokens": 512}}


def test_every_query_shows_what_happened(bart, tmp_path):
    config = render(dashboard={"enabled": True})["ConfigMap"]
    (dashboard,) = map(json.loads, config["data"].values())
    assert config["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert (dashboard["title"], len(dashboard["uid"])) == ("seqserve voice/parser", 40)
    queries = {
        target["expr"].replace("$__rate_interval", "5m").replace("$model", "model"): panel["title"]
        for panel in dashboard["panels"]
        for target in panel.get("targets", ())
    }
    assert len(set(queries.values())) == 12

    labels = {"namespace": "voice", "pod": "parser-predictor-5d9c-x7k2p"}
    with (
        Server(model=bart, faulty=True) as server,
        scraping(server, tmp_path, **labels) as query,
        ExitStack() as held,
    ):

        def values(expression):
            return [float(one["value"][1]) for one in query(expression) or ()]

        eventually(lambda: query("seqserve_queue_depth"))
        server.post("hello", seed=trigger("generate", "segfault")[1])
        for _ in range(5):
            server.predict("find me a movie with chris pratt")
        for expression, title in queries.items():

            def is_shown(expression=expression):
                if not server.status()["callers"]:
                    held.enter_context(server.unread(LONG))
                return any(value > 0 for value in values(expression))

            eventually(is_shown, title)
            if title in ("Cache use", "Draft acceptance"):
                assert max(values(expression)) <= 1
