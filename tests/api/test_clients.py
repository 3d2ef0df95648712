"""KServe's own clients, and Triton's."""

import json
import subprocess
import sys

import grpc
import httpx
import pytest

from support.clients import over_grpc, request, rest, strings
from support.server import INFER, error_of

TEXTS = ["é 😀 chris pratt", "hello"]
LONG = "word " * 2000


@pytest.fixture(scope="module")
def answers(server):
    answers = [prediction["answer"] for prediction in server.predict(*TEXTS, max_new_tokens=5)]
    assert all(answers)  # or a protocol that lost them would pass
    return answers


def test_kserve_v1(server, answers):
    reply = rest(server, "v1", {"instances": TEXTS, "parameters": {"max_new_tokens": 5}})
    assert [prediction["answer"] for prediction in reply["predictions"]] == answers
    with pytest.raises(httpx.HTTPStatusError, match="the limit is 1024"):
        rest(server, "v1", {"instances": [LONG]})


def test_kserve_v2(server, answers):
    assert strings(rest(server, "v2", request(TEXTS, max_new_tokens=5)), "answer") == answers
    with pytest.raises(httpx.HTTPStatusError, match="the limit is 1024"):
        rest(server, "v2", request([LONG]))


def test_kserve_grpc(server, answers):
    response = over_grpc(server, request(TEXTS, max_new_tokens=5))
    assert strings(response, "answer") == answers
    assert json.loads(strings(response, "prediction")[0])["entities"][0]["start"] == 4


@pytest.mark.parametrize(
    ("texts", "status", "code"),
    [
        ([LONG], grpc.StatusCode.INVALID_ARGUMENT, "input_too_long"),
        ([LONG] * 200, grpc.StatusCode.INVALID_ARGUMENT, "input_too_long"),
        (["a"] * 257, grpc.StatusCode.RESOURCE_EXHAUSTED, "request_too_large"),
    ],
)
def test_grpc_errors_carry_the_same_json(server, texts, status, code):
    with pytest.raises(grpc.RpcError) as raised:
        over_grpc(server, request(texts))
    assert raised.value.code() == status
    assert json.loads(raised.value.details())["code"] == code


TRITON = """
import importlib, json, sys, numpy
kind, address, texts = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
module = importlib.import_module("tritonclient." + ("grpc" if kind == "grpc" else "http"))
client = module.InferenceServerClient(address)
def infer(texts):
    tensor = module.InferInput("text", [len(texts), 1], "BYTES")
    data = numpy.array([[text.encode()] for text in texts], dtype=object)
    binary = {} if kind == "grpc" else {"binary_data": kind == "binary"}
    tensor.set_data_from_numpy(data, **binary)
    outputs = [module.InferRequestedOutput("answer", **binary)]
    parameters = {"max_new_tokens": 5, "temperature": 0.5}
    found = client.infer("model", [tensor], outputs=outputs, parameters=parameters)
    return [a.decode() if isinstance(a, bytes) else a for a in found.as_numpy("answer")]
print(json.dumps(infer(texts)))
try:
    infer(["word " * 2000])
except Exception as error:
    print(error)
"""


@pytest.mark.parametrize("kind", ["grpc", "binary", "json"])
def test_tritonclient(server, answers, kind):
    # In a process of its own: its protobuf names clash with KServe's.
    address = server.grpc if kind == "grpc" else f"127.0.0.1:{server.port}"
    command = [sys.executable, "-c", TRITON, kind, address, json.dumps(TEXTS)]
    found, error = subprocess.check_output(command, text=True).splitlines()
    assert json.loads(found) == answers
    assert "the limit is 1024" in error


def test_v2_context_and_question(server):
    inputs = [
        {"name": name, "datatype": "BYTES", "shape": [1, 1], "data": [[text]]}
        for name, text in (("context", "hello"), ("question", "there"))
    ]
    outputs = server.http.post(INFER, json={"inputs": inputs}).json()["outputs"]
    assert outputs[0]["data"] == [server.answer("hello there")]


@pytest.mark.parametrize("change", [{"shape": [2]}, {"shape": [1, 2]}, {"datatype": "FP32"}])
def test_v2_bad_tensors(server, change):
    tensor = {"name": "text", "datatype": "BYTES", "shape": [1], "data": ["a"]} | change
    error_of(server.http.post(INFER, json={"inputs": [tensor]}), 422, "invalid_request")


def test_metadata_lists_the_tensors(server):
    metadata = server.http.get("/v2/models/model").json()
    assert [tensor["name"] for tensor in metadata["inputs"]] == ["text"]
    assert [tensor["name"] for tensor in metadata["outputs"]] == ["answer", "prediction"]
