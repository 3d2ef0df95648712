"""The real server, started by the image's entry point with what the chart renders."""

import os
import re
import shutil
import sys

import httpx
import pytest
import yaml

from support.chart import ROOT, call, pod, render
from support.prometheus import scraping
from support.server import BIN, Server, eventually, free_port

PROMPT = 'say "$(HOME)" $$ : {text}'


@pytest.fixture
def mounted(tmp_path, bart, tagger):
    """A read-only model folder, and the entry point with it in place of /mnt/models."""
    folder = tmp_path / "models"
    shutil.copytree(bart, folder / "parser")
    shutil.copytree(tagger, folder / "tagger")
    (folder / "seqserve.toml").write_text(
        'version = 1\ngenerator = "parser"\nannotator = "ner"\nannotator_model = "tagger"\n'
    )
    script = (ROOT / "docker" / "entrypoint").read_text()
    (tmp_path / "entrypoint").write_text(script.replace("/mnt/models", str(folder)))
    before = sorted(folder.rglob("*"))
    call("chmod", "-R", "a-w", folder)
    yield folder
    assert sorted(folder.rglob("*")) == before  # root could write all the same
    call("chmod", "-R", "u+w", folder)


def start(resources, mounted):
    (container,) = pod(resources)["spec"]["containers"]
    env = {
        variable["name"]: variable["value"].replace("$$", "$").replace("/mnt/models", str(mounted))
        for variable in container["env"]
    }
    env |= {"HF_HUB_OFFLINE": "1", "HF_HOME": str(mounted.parent / "cache")}
    env["PATH"] = f"{BIN}:{os.environ['PATH']}"
    return container, Server(["sh", mounted.parent / "entrypoint", *container["args"]], env=env)


def ports():
    return {"http_port": free_port(), "grpc_port": free_port(), "threads": 1}


@pytest.mark.parametrize(
    "values", [{}, {"protocol": "grpc", "runtime": {"enabled": True}}, {"mode": "Knative"}]
)
def test_probes_and_helm_test(mounted, server, values):
    settings = {"prompt": PROMPT, "max_request_bytes": 9_000_000, "devices": ["cpu"]}
    settings |= {"standby": False, "request_timeout": 30.5} | ports()
    resources = render(model={"storageUri": "s3://a/b"}, settings=settings, **values)
    container, running = start(resources, mounted)
    with running:
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            url = "http://127.0.0.1:{port}{path}".format(**container[probe]["httpGet"])
            assert httpx.get(url).status_code == 200
        assert running.status()["limits"]["max_request_bytes"] == 9_000_000

        (test,) = resources["Pod"]["spec"]["containers"]
        env = {variable["name"]: variable["value"] for variable in test["env"]}
        assert env["ADDRESS"] == "parser-predictor.voice.svc:80"
        env |= {"ADDRESS": f"127.0.0.1:{container['ports'][0]['containerPort']}", "PATIENCE": "0"}
        assert "The model answered" in call(sys.executable, *test["command"][1:], env=env)

        reply = running.http.post("/v1/models/parser:predict", json={"instances": ["lisbon"]})
        (found,), (same,) = (
            reply.json()["predictions"],
            server.predict(PROMPT.format(text="lisbon")),
        )
        assert (found["answer"], found["usage"]) == (same["answer"], same["usage"])
        assert found["entities"][0]["types"] == ["LOC"]
        running.process.terminate()
        assert running.process.wait() == 0


@pytest.mark.parametrize("protocol", ["rest", "grpc"])
def test_helm_test_names_languages_and_never_waits_on_a_refusal(mounted, protocol):
    settings = {"prompt": "from {source_language} to {target_language}: {text}"} | ports()
    resources = render(model={"storageUri": "s3://a/b"}, settings=settings, protocol=protocol)
    container, running = start(resources, mounted)
    with running:
        (test,) = resources["Pod"]["spec"]["containers"]
        env = {variable["name"]: variable["value"] for variable in test["env"]}
        env["ADDRESS"] = f"127.0.0.1:{container['ports'][0]['containerPort']}"
        assert "The model answered" in call(sys.executable, *test["command"][1:], env=env)
        with pytest.raises(RuntimeError, match="The server refused: No such model"):
            call(sys.executable, *test["command"][1:], env=env | {"MODEL": "other"})


def test_a_folder_of_models(mounted):
    resources = render(model={"storageUri": "s3://a/b"}, models="/mnt/models", settings=ports())
    with start(resources, mounted)[1] as running:
        found = {one["name"]: one["state"] for one in running.status()["models"]}
        assert found == {"parser": "ready", "tagger": "failed"}


def test_prometheus_finds_every_metric_that_is_queried(mounted, tmp_path):
    on = {"enabled": True}
    resources = render(alerts=on, autoscaling=on, settings=ports())
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(resources["PrometheusRule"]["spec"]))
    assert "10 rules found" in call("promtool", "check", "rules", tmp_path / "rules.yaml")
    alerts = [rule["expr"] for rule in resources["PrometheusRule"]["spec"]["groups"][0]["rules"]]
    (metric,) = resources["InferenceService"]["spec"]["predictor"]["autoScaling"]["metrics"]
    scaling = metric["external"]["metric"]["query"]

    _, running = start(resources, mounted)  # with no model named, it finds the mounted one
    labels = {"namespace": "voice", "pod": "parser-predictor-5d9c-x7k2p"}
    with running, scraping(running, tmp_path, **labels) as query:
        assert eventually(lambda: query(scaling))[0]["value"][1] == "0"
        selectors = set(re.findall(r"seqserve_\w+\{.*?\}", " ".join(alerts)))
        assert len(selectors) == 13
        assert all(query(selector) for selector in selectors)
        assert [query(alert) for alert in alerts] == [[]] * 10
        running.process.kill()
        eventually(lambda: query(alerts[-1]), "the alert for no ready worker")
