"""/openapi.json, against the server that it describes."""

import subprocess

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from kserve.protocol.rest.server import RESTServer

from seqserve import Settings
from seqserve.api.http.app import BY_PAIR, ROUTES
from seqserve.api.server import Server
from seqserve.front.service import Service
from support.server import BIN

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,"
CHECKS += "response_schema_conformance"


def operations(document):
    return {(method, path) for path, item in document["paths"].items() for method in item}


def test_it_has_every_route_of_ours_and_of_kserves_own_server(server, bart):
    model_server, app = Server(Service(Settings(model=bart))), FastAPI()
    planes = (model_server.dataplane, model_server.model_repository_extension)
    RESTServer("", *planes, 0)._register_endpoints(app)
    theirs = operations(get_openapi(title="kserve", version="0", routes=app.routes))
    version = "/v2/models/{model_name}/versions/{model_version}"
    hidden = {("get", version), ("post", f"{version}/infer")}  # by KServe, from its own document
    described = operations(server.http.get("/openapi.json").json())
    assert len(theirs) > 10
    assert described >= theirs | hidden
    assert described == {(route.method.lower(), route.path) for route in ROUTES}


def test_its_examples_are_answered(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    bodies = {path: item.get("post", {}).get("requestBody") for path, item in paths.items()}
    for route in BY_PAIR:  # these need a translator: see test_translation_apis.py
        bodies.pop(route.path, None)
    replies = [
        server.http.post(path.format(model_name="model"), json=content["example"])
        for path, body in bodies.items()
        for content in (body["content"].values() if body else ())
    ]
    assert [reply.status_code for reply in replies] == [200] * 12


def test_schemathesis_finds_no_500_and_no_reply_off_the_schema(server, tmp_path):
    command = [BIN / "schemathesis", "run", f"{server.url}/openapi.json", f"--checks={CHECKS}"]
    command += ["--seed=0", "--max-examples=25", "--phases=examples,fuzzing"]
    command += ["--suppress-health-check=all", "--generation-database=none"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]
