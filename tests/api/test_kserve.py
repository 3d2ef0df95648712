"""API keys, revisions, and what KServe's other parts send."""

import json
from collections import defaultdict

import grpc
import pytest
from cloudevents.conversion import to_binary, to_structured
from cloudevents.http import CloudEvent, from_http
from kserve.protocol.grpc import grpc_predict_v2_pb2 as messages
from kserve.protocol.grpc.grpc_predict_v2_pb2_grpc import GRPCInferenceServiceStub

from seqserve.api.http.app import ROUTES, TRANSLATION_ROUTES
from support.clients import request
from support.server import PREDICT, ForkedServer, error_of, flags, run_main

BODY = {"instances": ["hello"]}
OPEN = {
    "/",
    "/health",
    "/metrics",
    "/playground",
    "/playground/main.js",
    "/playground/start.json",
    "/v2/health/live",
    "/v2/health/ready",
    "/v1/models/model",
    "/v2/models/model/ready",
}


def test_api_keys(bart):
    with ForkedServer(
        model=bart, api_key=json.dumps({"voice": "s3cret", "web": "other"})
    ) as server:
        for route in ROUTES:
            names = {"model_name": "model", "file": "main.js", "name": "model"}
            path = route.path.format_map(defaultdict(lambda: "1", names))
            reply = server.http.request(
                route.method, path, headers={"authorization": "Bearer s3cre"}
            )
            if route.method == "GET" and path in OPEN:
                assert reply.status_code == 200, path
                continue
            if path.startswith(("/download_file/", "/languages", "/frontend/settings")):
                assert "unauthorized" not in reply.text  # open in LibreTranslate too
                continue
            if route in TRANSLATION_ROUTES:  # DeepL's and LibreTranslate's clients know this status
                assert (reply.status_code, reply.json()["code"]) == (403, "unauthorized"), path
                continue
            if path.startswith("/openai") or path.endswith("/completions"):
                assert (reply.status_code, reply.json()["error"]["code"]) == (401, "unauthorized")
            else:
                error_of(reply, 401, "unauthorized")
            assert reply.headers["www-authenticate"] == "Bearer"
        headers = {"authorization": "bearer s3cret", "x-caller": "web"}
        assert server.http.post(PREDICT, json=BODY, headers=headers).status_code == 200
        server.logged("code=ok .* caller=voice")
        assert server.metric("caller_requests_total", caller="voice", code="ok") == 1
        with grpc.insecure_channel(server.grpc) as channel:
            stub = GRPCInferenceServiceStub(channel)
            assert stub.ServerReady(messages.ServerReadyRequest()).ready
            assert stub.ModelInfer(
                request(["hello"]).to_grpc(), metadata=[("authorization", "Bearer other")]
            ).outputs
            with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
                stub.ModelInfer(request(["hello"]).to_grpc())
        assert "s3cret" not in server.log + server.http.get("/status", headers=headers).text


def test_a_bad_key_is_not_quoted_and_a_model_folder_cannot_set_one(tmp_path):
    said = run_main("serve", *flags(api_key='{"a": "s3cret"')).stderr
    assert ("api_key" in said, "s3cret" in said) == (True, False)
    (tmp_path / "seqserve.toml").write_text('version = 1\napi_key = "a"\n')
    assert "may not set" in run_main("serve", *flags(model=tmp_path)).stderr


def test_a_reply_names_its_revision(server):
    assert server.post("hello").headers["x-model-revision"] == server.status()["revision"]


@pytest.mark.parametrize("form", [to_structured, to_binary])
def test_cloud_events(server, form):
    headers, body = form(CloudEvent({"type": "test", "source": "test"}, BODY))
    reply = server.http.post(PREDICT, content=body, headers=headers)
    event = from_http(reply.headers, reply.content)
    assert (event["type"], event.data["predictions"]) == (
        "io.kserve.inference.response",
        server.predict("hello"),
    )


def test_one_models_reply_feeds_the_next(server):
    first = server.post("hello").json()
    assert server.http.post(PREDICT, json=first).json()["predictions"] == server.predict(
        first["predictions"][0]["answer"]
    )


def test_v2_metadata_lists_inputs_that_go_together(server):
    assert [one["name"] for one in server.http.get("/v2/models/model").json()["inputs"]] == ["text"]
