"""The pods that KServe's controller made, run as they are written. No controller is needed."""

import contextlib
import json
import os
import shutil
import ssl
import sys
import tarfile
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
import trustme

from seqserve.stages.download import fetch
from support import pods
from support.chart import call, render
from support.hub import NAME, Hub
from support.kubelet import Image, Pod, write_projected
from support.network import loopback_only
from support.server import eventually

PEER_PORT = 9000
HUB = {"HF_ENDPOINT": pods.PEER}


@pytest.mark.parametrize("name", pods.VALUES)
def test_the_chart_has_not_moved_on_from_its_pods(name):
    assert pods.digest(render(**pods.VALUES[name])) == pods.recorded(name)["chart"], (
        "run `make pods`"
    )


@pytest.fixture(scope="module")
def default_models():
    return {
        name: {"main": fetch(name)}
        for name in ("google/flan-t5-small", "dslim/bert-base-NER-uncased")
    }


@pytest.fixture
def network():
    with loopback_only():
        yield


@pytest.fixture
def models(tmp_path, bart, tagger):
    """A volume with a model, a tagger and a catalog in its folder `parser`."""
    folder = tmp_path / "models" / "parser"
    shutil.copytree(bart, folder)
    shutil.copytree(tagger, folder / "tagger")
    (folder / "places.csv").write_text("id,title\nQ597,lisbon\n")
    settings = 'annotator = "ner"\nannotator_model = "tagger"\ncatalog = "places.csv"'
    settings += '\nlanguage_pairs = "en-de"'
    (folder / "seqserve.toml").write_text(f"version = 1\n{settings}\n")
    call("chmod", "-R", "a+rX", folder.parent)
    return folder.parent


@pytest.fixture
def pod_of(network, tmp_path):
    return lambda name, **options: Pod(pods.recorded(name), tmp_path, **options)


@pytest.fixture(scope="module")
def answer(server):
    """What the model answers outside any pod."""
    return server.answer("lisbon")


def predict(pod, text="lisbon"):
    url = f"http://{pod.address}:{pod.service_port}/v1/models/parser:predict"
    reply = httpx.post(url, json={"instances": [text]}, trust_env=False, timeout=60)
    assert reply.status_code == 200, reply.text
    return reply.json()["predictions"][0]


def check_serves(pod, answer):
    pod.wait_until_ready()
    prediction = predict(pod)
    assert (prediction["answer"], prediction["entities"][0]["id"]) == (answer, "Q597")


@contextlib.contextmanager
def peer(handler):
    with ThreadingHTTPServer(("127.0.0.1", PEER_PORT), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield
        server.shutdown()


def test_the_default_model_on_an_ipv6_cluster(default_models, pod_of):
    with Hub(default_models, PEER_PORT), pod_of("default", cluster_env=HUB) as pod:
        pod.address = "[::1]"
        pod.start()
        pod.wait_until_ready()
        prediction = predict(pod, "find me a movie with chris pratt")
        assert prediction["entities"][0]["text"] == "chris pratt"
        assert pod.server.execute(["id", "-u"]) == "10001\n"
        with pytest.raises(RuntimeError, match="Read-only file system"):
            pod.server.execute(["touch", "/tmp/a"])

        stopping = threading.Thread(target=pod.server.stop)
        stopping.start()
        pod.address = "127.0.0.1"
        assert predict(pod, "find me a movie with chris pratt") == prediction  # during preStop
        stopping.join()
        assert pod.server.process.returncode == 0
        assert "caller=::1 " in pod.server.log
        assert "caller=127.0.0.1 " in pod.server.log


def test_a_private_checkpoint_on_a_volume_with_no_ipv6(answer, models, pod_of, tmp_path):
    Path("/proc/sys/net/ipv6/conf/all/disable_ipv6").write_text("1")  # in the test's own network
    (models / "parser" / "model.safetensors").chmod(0o600)
    (tmp_path / "state").mkdir(mode=0o755)
    with pod_of("pvc", claims={"models": models, "parser-state": tmp_path / "state"}) as pod:
        pod.start()
        check_serves(pod, answer)
        glossary = {"name": "a", "source_lang": "en", "target_lang": "de"}
        glossary |= {"entries": "a\tb", "entries_format": "tsv"}
        reply = httpx.post("http://127.0.0.1:8080/v2/glossaries", json=glossary, trust_env=False)
        assert reply.status_code == 201, reply.text
        assert pod.server.stop() == 0


def test_a_volume_that_ignores_fsgroup_gets_a_message(models, pod_of, tmp_path):
    (tmp_path / "state").mkdir()
    with pod_of("pvc", claims={"models": models, "parser-state": tmp_path / "state"}) as pod:
        (models / "parser" / "model.safetensors").chmod(0o600)
        pod.start()
        assert pod.server.process.wait(100) != 0
        assert "/mnt/models/model.safetensors: its mode is 0600" in pod.server.log
        assert "chmod -R a+rX" in pod.server.log


def modelcar(models):
    return {"example.com/parser:1": Image(files={"/models": models / "parser"})}


def test_an_oci_model_outlasts_its_sidecar(answer, models, pod_of):
    with pod_of("oci", images=modelcar(models)) as pod:
        pod.start("kserve-container")
        eventually(lambda: "Waiting for KServe's modelcar sidecar" in pod.server.log)
        pod.start("modelcar")
        check_serves(pod, answer)

        # The sidecar comes back under another process id, and links the folder again.
        link = pod.volumes[pod.containers["modelcar"].spec["volumeMounts"][0]["name"]] / "models"
        pod.containers["modelcar"].kill()
        pod.start("modelcar")
        eventually(link.is_dir, "the new link")
        for process in pod.server.main_process.children()[0].children(recursive=True):
            process.kill()  # so that the weights are read again
        check_serves(pod, answer)
        assert pod.server.stop() == 0


def test_a_sidecar_in_another_group_is_named(models, pod_of):
    with pod_of("oci", images=modelcar(models)) as pod:
        del pod.spec["securityContext"]["runAsGroup"]
        pod.start()
        eventually(lambda: "runs as 1010:0 and the server as 1010:10001" in pod.server.log)


def test_a_download_by_the_storage_initializer(answer, models, pod_of):
    (models / "parser" / "model.safetensors").chmod(0o600)
    with tarfile.open(models / "parser.tar.gz", "w:gz") as archive:
        archive.add(models / "parser", ".")

    class Files(SimpleHTTPRequestHandler):
        def guess_type(self, path):
            return "application/x-tar"

    with peer(partial(Files, directory=models.parent)), pod_of("download") as pod:
        pod.start()
        check_serves(pod, answer)


def test_a_download_from_a_private_hub(answer, bart, pod_of):
    options = {"cluster_env": HUB, "secrets": {"hub": {"HF_TOKEN": b"secret"}}}
    with Hub({NAME: {"main": bart}}, PEER_PORT, "secret"), pod_of("hub-token", **options) as pod:
        pod.start()
        pod.wait_until_ready()
        assert predict(pod)["answer"] == answer


def test_the_loggers_agent_in_front(answer, models, pod_of):
    if not (agent := os.environ.get("KSERVE_AGENT")):
        pytest.skip("KSERVE_AGENT should name KServe's program `agent`")
    events = {}

    class Sink(BaseHTTPRequestHandler):
        def do_POST(self):
            kind = self.headers["Ce-Type"].rpartition(".")[2]
            events.setdefault(kind, []).append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    images = {"kserve/agent:latest": Image(["/agent"], 65532, 65532, files={"/agent": agent})}
    with peer(Sink), pod_of("logger", claims={"models": models}, images=images) as pod:
        pod.start()
        check_serves(pod, answer)
        eventually(lambda: len(events) == 2, "the request and its response")
        assert json.loads(events["request"][0]) == {"instances": ["lisbon"]}
        assert json.loads(events["response"][0])["predictions"][0]["answer"] == answer

        with httpx.Client(base_url=f"http://127.0.0.1:{pod.service_port}", trust_env=False) as http:
            refused = http.post("/v1/models/parser:predict", json={"instances": ["a " * 5000]})
            stream = http.post("/v1/models/parser:stream", json={"instances": ["lisbon"]})
        assert (refused.status_code, refused.json()["code"]) == (422, "input_too_long")
        assert refused.headers["x-model-revision"]
        last_event = stream.text.strip().rpartition("data:")[2]
        assert json.loads(last_event)["predictions"][0]["answer"] == answer


def tls_secret(authority):
    certificate = authority.issue_cert("*.example.com")
    return {
        "tls.crt": certificate.cert_chain_pems[0].bytes(),
        "tls.key": certificate.private_key_pem.bytes(),
    }


@pytest.mark.parametrize("name", ["tls", "tls-grpc"])
def test_tls_from_a_secret_that_is_renewed(models, pod_of, name):
    secrets = {"certificate": tls_secret(trustme.CA()), "keys": {"api-key": b"sesame"}}
    (test,) = render(**pods.VALUES[name])["Pod"]["spec"]["containers"]
    with pod_of(name, claims={"models": models}, secrets=secrets) as pod:

        def helm_test():
            env = {variable["name"]: pod.value_of(variable, {}) for variable in test["env"]}
            env |= {"ADDRESS": f"127.0.0.1:{pod.service_port}", "PATIENCE": "0"}
            return call(sys.executable, *test["command"][1:], env=env)

        pod.start()
        pod.wait_until_ready()
        assert "The model answered" in helm_test()

        secrets["certificate"].update(tls_secret(trustme.CA()))
        with pytest.raises(RuntimeError, match="CERTIFICATE_VERIFY_FAILED"):
            helm_test()
        write_projected(pod.volumes["tls"], secrets["certificate"])
        eventually(lambda: "Renewed the certificate" in pod.server.log)
        assert "The model answered" in helm_test()
        served = ssl.get_server_certificate(("127.0.0.1", 8080))
        assert served.encode() == secrets["certificate"]["tls.crt"]
