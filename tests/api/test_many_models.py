"""Each of several models, by name, on every protocol."""

import asyncio
import json

import openai
import pytest

from seqserve.api.kserve.sdk import InferInput, InferRequest, kserve
from support.adapters import adapter
from support.clients import strings
from support.server import ForkedServer, error_of

TEXT = "find me a movie"
KEY = {"Authorization": "Bearer secret"}


@pytest.fixture(scope="module")
def many(bart, t5, tmp_path_factory):
    lora = adapter(t5, tmp_path_factory.mktemp("lora"), target_modules="all-linear", lora_alpha=64)
    models = {"first": bart, "second": t5, "tuned": {"model": t5, "adapters": {"lora": lora}}}
    models |= {"broken": tmp_path_factory.mktemp("broken"), "spare": {"model": t5, "dtype": "int8"}}
    settings = {"preload": "first", "model_control": True, "api_key": '{"team": "secret"}'}
    with ForkedServer(models=json.dumps(models, default=str), **settings) as server:
        server.http.headers.update(KEY)
        yield server


def predict(server, name, **parameters):
    body = {"instances": [TEXT], "parameters": parameters}
    return server.http.post(f"/v1/models/{name}:predict", json=body)


def answer(server, name, **parameters):
    return predict(server, name, **parameters).json()["predictions"][0]["answer"]


def index(server):
    return {one["name"]: one["state"] for one in server.http.post("/v2/repository/index").json()}


@pytest.mark.parametrize("name", ["first", "second"])
def test_every_protocol_reaches_it(many, name):
    async def over_grpc():
        request = InferRequest(name, [InferInput("text", [1], "BYTES", [TEXT])])
        async with kserve.InferenceGRPCClient(many.grpc) as client:
            assert await client.is_model_ready(name)
            return await client.infer(request, headers=[("authorization", "Bearer secret")])

    client = openai.OpenAI(base_url=f"{many.url}/v1", api_key="secret")
    tensors = {"inputs": [{"name": "text", "datatype": "BYTES", "shape": [1], "data": [TEXT]}]}
    found = [
        *strings(asyncio.run(over_grpc()), "answer"),
        *many.http.post(f"/v2/models/{name}/infer", json=tensors).json()["outputs"][0]["data"],
        many.http.post(f"/models/{name}/generate", json={"inputs": TEXT}).json()["generated_text"],
        client.completions.create(model=name, prompt=TEXT).choices[0].text,
    ]
    assert found == [answer(many, name)] * 4
    usual = many.http.post("/generate", json={"inputs": TEXT}).json()["generated_text"]
    assert (usual == found[0]) == (name == "first")
    assert many.http.get(f"/models/{name}/status").json()["name"] == name
    assert many.metric("requests_total", model=name, code="ok") >= 5
    tokens = many.metric("caller_tokens_total", model=name, caller="team", kind="output")
    assert tokens == many.metric("output_tokens_total", model=name) > 0


def test_an_adapter_is_its_own_names_alone_on_shared_workers(many):
    plain, tuned = answer(many, "second"), answer(many, "tuned", adapter="lora")
    client = openai.OpenAI(base_url=f"{many.url}/v1", api_key="secret")
    assert client.completions.create(model="lora", prompt=TEXT).choices[0].text == tuned != plain
    error_of(predict(many, "second", adapter="lora"), 422, "invalid_request")
    _, second, own, *_ = many.status()["models"]
    assert second["workers"][0]["pid"] == own["workers"][0]["pid"]


def test_lists_readiness_and_a_broken_model(many):
    names = ["first", "second", "tuned", "broken", "spare"]
    assert [many.http.get(f"/{v}/models").json()["models"] for v in ("v1", "v2")] == [names] * 2
    refusal = error_of(predict(many, "broken"), 503, "model_unavailable")
    assert "/" not in refusal["error"].replace("/status", "")
    ready = [many.http.get(f"/v2/models/{name}/ready").status_code for name in names]
    assert ready == [200, 200, 200, 503, 200]
    assert many.http.get("/v2/health/ready").is_success
    assert (index(many)["first"], index(many)["broken"]) == ("READY", "UNAVAILABLE")
    assert many.metric("model_state", model="broken", state="failed") == 1
    for path in ("/models/other/generate", "/v1/models/other:predict"):
        error_of(many.http.post(path, json={"inputs": TEXT}), 404, "not_found")
    assert many.http.get("/models/first/status", headers={"Authorization": ""}).status_code == 401


def test_load_and_unload_only_what_is_listed(many):
    def control(name, verb):
        return many.http.post(f"/v2/repository/models/{name}/{verb}")

    assert index(many)["spare"] == "UNAVAILABLE"
    assert control("spare", "load").json() == {"name": "spare", "load": True}
    assert index(many)["spare"] == "READY"
    assert control("spare", "unload").json() == {"name": "spare", "unload": True}
    assert many.http.get("/v2/models/spare/ready").status_code == 503
    assert predict(many, "spare").is_success
    error_of(control("first", "unload"), 403, "forbidden")
    error_of(control("t5-small", "load"), 404, "not_found")
