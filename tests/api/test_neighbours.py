"""What stands beside a predictor in KServe: a transformer, an InferenceGraph, other V2 clients."""

import json
import re
import sys
from pathlib import Path

import grpc
import httpx
import pytest
from kserve.protocol.grpc.grpc_predict_v2_pb2_grpc import GRPCInferenceServiceStub

from support.clients import request
from support.server import INFER, PREDICT, Server, error_of, eventually, free_port

PAGE = Path(__file__).parents[2] / "docs" / "extending.md"
TOO_LONG = "word " * 1500


def start_transformer(folder, predictor_host, protocol):
    """Run the transformer of the docs, as KServe's controller would."""
    (code,) = re.findall(r"```python\n(# transformer\.py\n.*?)```", PAGE.read_text(), re.S)
    loopback = "from support.model_server import keep_to_loopback\nkeep_to_loopback()\n"
    (folder / "transformer.py").write_text(f"import kserve\n{loopback}{code}")
    server = Server(
        [sys.executable, folder / "transformer.py"],
        wait=False,
        model_name="model",
        predictor_host=predictor_host,
        predictor_protocol=protocol,
        http_port=free_port(),
        grpc_port=free_port(),
    )

    def is_listening():
        try:
            return server.http.get("/").is_success
        except httpx.ConnectError:
            return False

    eventually(is_listening)
    return server


def test_a_transformer_passes_errors_on_over_rest(server, tmp_path):
    with start_transformer(tmp_path, f"127.0.0.1:{server.port}", "v1") as transformer:
        assert transformer.answer("  hello ") == server.answer("hello")
        headers = {"x-request-id": "through"}
        reply = transformer.http.post(PREDICT, json={"instances": [TOO_LONG]}, headers=headers)
        body = error_of(reply, 422, "input_too_long")
        assert (body["request_id"], body["details"][0]["limit"]) == ("through", 1024)


def test_a_transformer_passes_errors_on_over_grpc(server, tmp_path):
    with (
        start_transformer(tmp_path, server.grpc, "grpc-v2") as transformer,
        grpc.insecure_channel(transformer.grpc) as channel,
    ):
        infer = GRPCInferenceServiceStub(channel).ModelInfer
        assert infer(request(["hello"]).to_grpc(), wait_for_ready=True).outputs[0].name == "answer"
        with pytest.raises(grpc.RpcError, match="INVALID_ARGUMENT") as raised:
            infer(request([TOO_LONG]).to_grpc())
        assert json.loads(raised.value.details())["code"] == "input_too_long"


def infer(server, body):
    reply = server.http.post(INFER, json=body)
    assert reply.status_code == 200, reply.text
    return reply.json()


def tensor(name, *texts, **more):
    return {"name": name, "datatype": "BYTES", "shape": [len(texts)], "data": texts} | more


@pytest.mark.parametrize("outputs", [None, [{"name": "answer"}]])
def test_a_v2_reply_is_a_request_for_the_next_model(server, outputs):
    body = {"inputs": [tensor("text", "hello", "the road")], "outputs": outputs}
    first = infer(server, body | {"parameters": {"regex": "[a-z]{3} [a-z]{3}"}})  # so not empty
    expected = [server.answer(answer) for answer in first["outputs"][0]["data"]]
    assert infer(server, first)["outputs"][0]["data"] == expected
    assert infer(server, {"inputs": first["outputs"]})["outputs"][0]["data"] == expected


@pytest.mark.parametrize(
    "body",
    [
        {"inputs": [tensor("input-0", "hello")]},
        {"inputs": [tensor("INPUT0", ["hello"], shape=[1, 1])]},
        {
            "parameters": {"content_type": "str", "headers": None},
            "inputs": [tensor("args", "hello", shape=[1, 1], parameters={"content_type": "str"})],
        },
    ],
)
def test_the_tensors_of_other_clients(server, body):
    assert infer(server, body)["outputs"][0]["data"] == [server.answer("hello")]


def test_two_tensors_of_unknown_names_are_not_guessed_at(server):
    body = {"inputs": [tensor("input-0", "hello"), tensor("input-1", "there")]}
    error_of(server.http.post(INFER, json=body), 422, "invalid_request")
