"""Each of the dashboard's queries, on a real Prometheus that scrapes a real server."""

import json
import shutil
import signal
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
    assert len(set(queries.values())) == 18

    (group,) = render(alerts={"enabled": True})["PrometheusRule"]["spec"]["groups"]
    (reload_alert,) = [rule["expr"] for rule in group["rules"] if "Reload" in rule["alert"]]
    folder = shutil.copytree(bart, tmp_path / "model")
    labels = {"namespace": "voice", "pod": "parser-predictor-5d9c-x7k2p"}
    with (
        Server(model=folder, faulty=True) as server,
        scraping(server, tmp_path, **labels) as query,
        ExitStack() as held,
    ):

        def values(expression):
            return [float(one["value"][1]) for one in query(expression) or ()]

        eventually(lambda: query("seqserve_queue_depth"))
        for _ in range(5):
            server.predict("find me a movie with chris pratt")
        (folder / "model.safetensors").write_bytes(b"half a copy")
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: query(reload_alert), "the alert for a failed reload")
        server.post("hello", seed=trigger("generate", "segfault")[1])
        for expression, title in queries.items():

            def is_shown(expression=expression):
                if "warnings" in expression:
                    server.predict("hello 😀")
                if not server.status()["callers"]:
                    held.enter_context(server.unread(LONG))
                return any(value > 0 for value in values(expression))

            eventually(is_shown, title)
            if "by revision" in title and "reload_failed" not in expression:
                revisions = {series["metric"]["revision"] for series in query(expression)}
                assert revisions == {server.status()["revision"]}
            if title in ("Cache use", "Draft acceptance"):
                assert max(values(expression)) <= 1
