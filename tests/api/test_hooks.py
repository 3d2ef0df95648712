"""A subclass of Predictor, under `seqserve serve` and in KServe's own ModelServer."""

import asyncio
import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import numpy as np
import pytest
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.grpc import grpc_predict_v2_pb2 as messages
from kserve.protocol.grpc.grpc_predict_v2_pb2_grpc import GRPCInferenceServiceStub

import seqserve
from support.clients import request, strings
from support.server import (
    INFER,
    PREDICT,
    ForkedServer,
    Server,
    error_of,
    eventually,
    flags,
    free_port,
    run_main,
)

KEY = {"authorization": "Bearer s3cret"}
TICKETS = "support.predictors:Tickets"
TOO_LONG = " ".join(["a"] * 1459)  # with its start and end, 1,461 tokens


def model_server(settings, cwd=None, **arguments):
    """Start KServe's own ModelServer, with `Tickets` beside another model."""
    arguments = {"http_port": free_port(), "grpc_port": free_port()} | arguments
    command = [sys.executable, "-m", "support.model_server", *flags(**arguments)]
    env = {f"SEQSERVE_{name.upper()}": str(value) for name, value in settings.items()}
    return Server(command, env=env, cwd=cwd, wait=False)


def wait_until_ready(server):
    def is_ready():
        assert not server.has_ended(), server.log
        try:
            return server.http.get("/v2/health/ready").is_success
        except httpx.ConnectError:
            return False

    eventually(is_ready)


def start(host, bart, cwd, **settings):
    settings = {"model": bart, "threads": 1, "api_key": "s3cret"} | settings
    if host == "seqserve serve":
        server = Server(predictor_class=TICKETS, cwd=cwd, **settings)
    else:
        server = model_server(settings, cwd)
        wait_until_ready(server)
    server.http.headers.update(KEY)
    server.cwd = cwd
    return server


@pytest.fixture(scope="module", params=["seqserve serve", "ModelServer"])
def hosted(request, bart, tmp_path_factory):
    with start(request.param, bart, tmp_path_factory.mktemp("cwd"), request_timeout=20) as server:
        server.is_stock = request.param == "ModelServer"
        yield server


def post(server, body=None, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return server.http.post(PREDICT, json=body or {"tickets": ["hello"]}, headers=headers)


def status_of(server):
    return server.http.get("/models/model/status").json()


def infer_over_grpc(server, infer_request, **metadata):
    metadata = [(name.replace("_", "-"), value) for name, value in metadata.items()]
    with grpc.insecure_channel(server.grpc) as channel:
        call = GRPCInferenceServiceStub(channel).ModelInfer
        return call.with_call(infer_request.to_grpc(), metadata=metadata)


def test_hooks_reshape_a_v1_request_and_its_reply(hosted, server):
    async def call():
        client = InferenceRESTClient(RESTConfig(protocol="v1"))
        headers = {}
        body = {"tickets": ["hello", "the road"]}
        reply = await client.infer(hosted.url, body, "model", KEY | {"x-request-id": "v1"}, headers)
        await client.close()
        return reply, headers

    reply, headers = asyncio.run(call())
    answers = [prediction["answer"] for prediction in reply["predictions"]]
    assert answers == [server.answer("hello"), server.answer("the road")]
    assert (reply["served_by"], reply["scores"]) == ("model", [0.5])
    assert (headers["x-desk"], headers["x-request-id"]) == ("front", "v1")
    assert headers["x-model-revision"] == status_of(hosted)["revision"]
    hosted.logged(r"id=v1 .*code=ok .*instances=2 .*preprocess_ms=.*model=model")


@pytest.mark.parametrize("protocol", ["rest", "binary", "grpc"])
def test_hooks_get_v2s_own_types(hosted, server, protocol):
    async def call(infer_request):
        if protocol == "grpc":
            client = InferenceGRPCClient(hosted.grpc)
            response = await client.infer(infer_request, headers=list(KEY.items()))
        else:
            client = InferenceRESTClient(RESTConfig(protocol="v2"))
            response = await client.infer(hosted.url, infer_request, "model", headers=dict(KEY))
        await client.close()
        return response

    ticket, repeats = InferInput("ticket", [1], "BYTES"), InferInput("repeats", [1], "INT32")
    ticket.set_data_from_numpy(np.array([b"hello"], dtype=object), protocol != "rest")
    repeats.set_data_from_numpy(np.array([2], np.int32), protocol != "rest")
    reshaped = asyncio.run(call(InferRequest("model", [ticket, repeats])))
    assert strings(reshaped, "answer") == [server.answer("hello hello")]
    extended = asyncio.run(call(request(["hello"])))
    assert strings(extended, "answer") == [server.answer("hello")]
    assert extended.get_output_by_name("priority").as_numpy().tolist() == [3]


def test_grpc_has_the_id_the_revision_and_a_hooks_headers(hosted):
    before = hosted.metric("requests_total", code="ok")
    _, call = infer_over_grpc(hosted, request(["hello"]), x_request_id="g1", **KEY)
    trailers = dict(call.trailing_metadata())
    assert (trailers["x-request-id"], trailers["x-desk"]) == ("g1", "front")
    assert trailers["x-model-revision"] == status_of(hosted)["revision"]
    assert hosted.metric("requests_total", code="ok") == before + 1
    hosted.logged(r"id=g1 route=\S+/ModelInfer code=ok")


def test_the_key_guards_every_interface(hosted):
    wrong = {"authorization": "Bearer guess"}
    for path in (PREDICT, INFER, "/v1/models/model:stream", "/v2/repository/models/model/unload"):
        error_of(
            hosted.http.post(path, json={"tickets": ["a"]}, headers=wrong), 401, "unauthorized"
        )
    error_of(hosted.http.post("/v2/repository/models/model/unload"), 403, "forbidden")
    with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
        infer_over_grpc(hosted, request(["hello"]))
    with grpc.insecure_channel(hosted.grpc) as channel:
        stub = GRPCInferenceServiceStub(channel)
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            stub.RepositoryModelUnload(messages.RepositoryModelUnloadRequest(model_name="model"))
        assert stub.ModelReady(messages.ModelReadyRequest(name="model")).ready
    assert post(hosted).is_success


def test_the_length_gate_holds_behind_the_hooks(hosted):
    reply = post(hosted, {"tickets": ["hello", TOO_LONG]}, x_request_id="long")
    (detail,) = error_of(reply, 422, "input_too_long")["details"]
    assert (detail["instance"], detail["tokens"], detail["limit"]) == (1, 1461, 1024)
    hosted.logged(r"id=long .*input_tokens=1461 .*field=text refused_tokens=1461 limit=1024")
    with pytest.raises(grpc.RpcError) as raised:
        infer_over_grpc(hosted, request([TOO_LONG]), x_request_id="g2", **KEY)
    assert json.loads(raised.value.details())["code"] == "input_too_long"
    assert dict(raised.value.trailing_metadata())["x-request-id"] == "g2"


@pytest.mark.parametrize(
    ("order", "status", "code", "message"),
    [
        ("invalid", 400, "malformed_request", "A ticket needs a subject."),
        ("forbid", 403, "forbidden", "Not for you."),
        ("refuse", 422, "invalid_request", "No such desk."),
        ("http", 404, "not_found", "No such ticket."),
        ("retry", 503, "unavailable", "Try again."),
        ("connection", 503, "unavailable", "Try again."),
        ("timeout", 503, "unavailable", "Try again."),
        ("bug", 500, "internal_error", "Its log has the cause"),
        ("exit", 500, "internal_error", "Its log has the cause"),
    ],
)
def test_a_hooks_exception_costs_only_its_request(hosted, order, status, code, message):
    reply = post(hosted, x_do=order, x_request_id=order)
    assert message in error_of(reply, status, code)["error"]
    assert ("retry-after" in reply.headers) == (status == 503)
    if status >= 500:
        hosted.logged(rf"id={order} raised \w+\n(  .*\n)+.*in _obey")
    assert "my secret" not in hosted.log + reply.text
    assert post(hosted).is_success


def test_a_header_that_cannot_be_sent_is_an_error(hosted):
    reply = hosted.http.post(PREDICT, json={"tickets": ["a"]}, headers={"x-desk": "é".encode()})
    error_of(reply, 500, "internal_error")


def test_a_plain_hook_that_blocks_holds_up_nobody(hosted, tmp_path):
    gate = tmp_path / "gate"
    with ThreadPoolExecutor() as pool:
        blocked = pool.submit(post, hosted, x_do=f"wait {gate}")
        eventually(gate.exists)
        assert post(hosted).is_success
        gate.unlink()
        assert blocked.result().is_success


def test_a_stream_sends_nothing_that_postprocess_has_not_seen(hosted):
    events = hosted.http.post("/v1/models/model:stream", json={"tickets": ["hello"]}).text
    (event,) = events.strip().split("\n\n")
    assert json.loads(event.removeprefix("data: ")) == post(hosted).json()
    counts = hosted.http.post("/v1/models/model:count", json={"tickets": [TOO_LONG]}).json()
    assert counts["counts"][0]["tokens"] == 1461


def test_healthy_decides_the_models_readiness(hosted):
    (hosted.cwd / "unhealthy").touch()
    try:
        assert hosted.http.get("/v1/models/model").status_code == 503
        assert hosted.http.get("/v2/models/model/ready").status_code == 503
    finally:
        (hosted.cwd / "unhealthy").unlink()
    assert hosted.http.get("/v2/models/model/ready").is_success


def test_kills_under_load_lose_nothing(hosted):
    body = {"instances": ["hello", "the road"], "parameters": {"min_new_tokens": 100}}
    expected = post(hosted, body).json()["predictions"]

    def ready_pid():
        workers = status_of(hosted)["workers"]
        return next((worker["pid"] for worker in workers if worker["state"] == "ready"), None)

    def keep_asking():
        replies = []
        while kills_left or not replies:
            replies.append(post(hosted, body))
        return replies

    kills_left, restarts = 3, hosted.restarts()
    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(keep_asking) for _ in range(4)]
        try:
            while kills_left:
                eventually(lambda: any(worker["holds"] for worker in status_of(hosted)["workers"]))
                os.kill(eventually(ready_pid), signal.SIGKILL)
                restarts += 1
                eventually(lambda count=restarts: hosted.restarts() == count)
                kills_left -= 1
        finally:
            kills_left = 0
    for reply in (reply for caller in callers for reply in caller.result()):
        answers = [prediction["answer"] for prediction in reply.json()["predictions"]]
        assert answers == [prediction["answer"] for prediction in expected]


def test_neighbours_are_left_alone_and_sighup_reloads(hosted):
    hosted.process.send_signal(signal.SIGHUP)
    hosted.logged("The model has not changed")
    if hosted.is_stock:
        no_key = {"authorization": ""}
        reply = hosted.http.post("/v1/models/echo:predict", json={"a": 1}, headers=no_key)
        assert (reply.json(), "x-model-revision" in reply.headers) == ({"a": 1}, False)
        for_echo = InferRequest("echo", request(["hello"]).inputs)
        assert infer_over_grpc(hosted, for_echo)[0].outputs[0].name == "echo"


@pytest.mark.parametrize("host", ["seqserve serve", "ModelServer"])
def test_hooks_have_a_deadline_and_a_drain_waits_for_them(host, bart, tmp_path):
    settings = {"request_timeout": 3, "log_format": "json", "log_exception_messages": True}
    with start(host, bart, tmp_path, **settings) as server, ThreadPoolExecutor() as pool:
        error_of(post(server, x_do="hang"), 504, "deadline_exceeded")

        post(server, x_do="bug", x_request_id="bug")
        record = json.loads(server.logged(r".*raised KeyError.*")[0])
        assert (record["request_id"], record["level"]) == ("bug", "ERROR")
        assert "my secret" in record["message"]
        assert "in _obey" in record["message"]

        gate = tmp_path / "gate"
        blocked = pool.submit(post, server, x_do=f"wait {gate}")
        eventually(gate.exists)
        server.process.terminate()
        server.logged("Stopping|Shutting down")
        gate.unlink()
        assert blocked.result().status_code == 200
        assert server.process.wait() == 0


@pytest.mark.parametrize(
    ("settings", "arguments", "named"),
    [
        ({}, {"workers": 2}, "workers=2"),
        (
            {"host": "127.0.0.1", "root_path": "/a", "http_port": 1},
            {},
            "host, http_port, root_path",
        ),
    ],
)
def test_what_cannot_work_in_a_model_server_is_refused_by_name(bart, settings, arguments, named):
    with pytest.raises(AssertionError, match=f"StartError: .*{named}"):
        model_server({"model": bart} | settings, **arguments)


def test_one_predictor_serves_every_name_and_streams_behind_preprocess(bart, t5):
    models = json.dumps({"first": {"model": str(bart)}, "second": {"model": str(t5)}})
    with ForkedServer(models=models, predictor_class="support.predictors:Renaming") as server:
        body = {"say": "hello", "parameters": {"min_new_tokens": 8, "max_new_tokens": 8}}
        first, second = (
            server.http.post(f"/v1/models/{name}:predict", json=body)
            for name in ("first", "second")
        )
        assert first.headers["x-model-revision"] != second.headers["x-model-revision"]
        events = server.http.post("/v1/models/first:stream", json=body).text.strip().split("\n\n")
        *parts, last = (json.loads(event.removeprefix("data: ")) for event in events)
        assert last == first.json()
        assert "".join(part["text"] for part in parts) == last["predictions"][0]["answer"] != ""


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("nowhere:Class", "No module named 'nowhere'"),
        ("support.predictors:Echo", "is no subclass of seqserve.Predictor"),
        ("support.predictors:WithOwnSettings", "should pass the settings that it gets"),
        ("Tickets", "predictor_class"),
    ],
)
def test_a_bad_predictor_class_is_named(bart, name, problem):
    result = run_main("serve", *flags(model=bart, predictor_class=name))
    assert (result.returncode, problem in result.stderr) == (1, True), result.stderr


def test_only_the_operator_names_a_predictor_class(tmp_path):
    (tmp_path / "seqserve.toml").write_text(f'version = 1\npredictor_class = "{TICKETS}"\n')
    assert "may not set" in run_main("serve", *flags(model=tmp_path)).stderr


def test_a_direct_call_keeps_the_same_promises(bart):
    async def main():
        settings = seqserve.Settings(model=bart, threads=1, api_key="s3cret")
        async with seqserve.Predictor(settings) as predictor:
            body = {"instances": ["hello"]}
            with pytest.raises(seqserve.RequestError) as raised:
                await predictor(body, {"X-Request-Id": "direct"})
            assert (raised.value.code, raised.value.request_id) == ("unauthorized", "direct")
            reply, headers = await predictor(body, {"Authorization": "Bearer s3cret"})
            assert headers.keys() >= {"x-request-id", "x-model-revision"}
            assert (await predictor(body))[0] == reply

    asyncio.run(main())
