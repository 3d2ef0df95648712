"""Tests /openapi.json against the server that it describes."""

import subprocess

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from kserve.protocol.rest.server import RESTServer

from seqserve import Settings
from seqserve.api.http.app import ROUTES, TRANSLATION_ROUTES
from seqserve.api.server import Server
from seqserve.front.service import Service
from support.server import BIN

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
]


def operations(document):
    """Return the method and path of each operation in an OpenAPI document."""
    return {(method, path) for path, methods in document["paths"].items() for method in methods}


def test_it_has_every_route_of_ours_and_of_kserves_own_server(server, bart):
    model_server = Server(Service(Settings(model=bart)))
    repository = model_server.model_repository_extension
    app = FastAPI()
    RESTServer("", model_server.dataplane, repository, 0)._register_endpoints(app)
    kserve_operations = operations(get_openapi(title="kserve", version="0", routes=app.routes))
    version = "/v2/models/{model_name}/versions/{model_version}"
    hidden = {("get", version), ("post", f"{version}/infer")}  # KServe's document omits these
    described = operations(server.http.get("/openapi.json").json())
    assert len(kserve_operations) > 10
    assert described >= kserve_operations | hidden
    assert described == {(route.method.lower(), route.path) for route in ROUTES}


def test_its_examples_are_answered(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    # These need a translator, so test_translation_apis.py tries their examples.
    translation_paths = {route.path for route in TRANSLATION_ROUTES}
    replies = []
    for path, methods in paths.items():
        body = methods.get("post", {}).get("requestBody")
        if body and path not in translation_paths:
            example = body["content"]["application/json"]["example"]
            replies.append(server.http.post(path.format(model_name="model"), json=example))
    assert [reply.status_code for reply in replies] == [200] * 12


def test_schemathesis_finds_no_500_and_no_reply_off_the_schema(server, tmp_path):
    command = [BIN / "schemathesis", "run", f"{server.url}/openapi.json"]
    command += [f"--checks={','.join(CHECKS)}"]
    command += ["--seed=0", "--max-examples=25", "--phases=examples,fuzzing"]
    command += ["--suppress-health-check=all", "--generation-database=none"]
    completed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stdout[-6000:]
