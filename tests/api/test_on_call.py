"""Logs, traces and the queue, for whoever is on call."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from seqserve.contract.fault_triggers import trigger
from support.clients import over_grpc, request
from support.server import PREDICT, Server, eventually, run

SECRET = "xyzzy"
TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


def send(server, name, *instances, headers=None, **parameters):
    body = {"instances": instances, "parameters": parameters}
    own = {"X-Request-Id": name, "X-Caller": "voice"} | (headers or {})
    return server.http.post(PREDICT, json=body, headers=own)


@pytest.fixture(scope="module")
def logged(bart, tagger):
    settings = {"annotator": "ner", "annotator_model": tagger, "log_format": "json"}
    with Server(model=bart, faulty=True, **settings) as running:
        yield running
        assert SECRET not in running.log


def line(server, **wanted):
    def find():
        lines = map(json.loads, server.log.split("\n")[:-1])
        return next((one for one in lines if wanted.items() <= one.items()), None)

    return eventually(find, str(wanted))


def test_a_requests_line(logged):
    found = send(logged, "a", SECRET, "hello", num_beams=3).json()["predictions"]
    told = line(logged, request_id="a", caller="voice", code="ok", instances=2, beams=3)
    for name in ("input_tokens", "output_tokens"):
        assert told[name] == sum(one["usage"][name] for one in found)
    # The annotator runs beside the generator, since this model's input has no entities.
    side_by_side = max(told["annotate_ms"], told["queue_ms"] + told["generate_ms"])
    assert 0 < told["tokenize_ms"] + side_by_side <= told["ms"] + 0.3  # each is rounded


@pytest.mark.parametrize(
    ("instance", "parameters", "field"),
    [
        ("a", {"num_beams": 999}, "parameters.num_beams"),
        ("a", {SECRET: 1}, "parameters"),
        ({"text": "a", "fields": {SECRET: SECRET}}, {}, "fields"),
        ({"context": f"{SECRET} " * 900, "question": "a"}, {}, "context"),
    ],
)
def test_the_field_of_a_422(logged, instance, parameters, field):
    assert send(logged, field, instance, **parameters).status_code == 422
    assert line(logged, request_id=field)["field"] == field


def test_a_crash_names_the_requests_and_the_one_to_blame(logged):
    seed = trigger("generate", "segfault")[1]
    assert send(logged, "guilty", SECRET, seed=seed).status_code == 422
    assert "guilty" in line(logged, cause="SIGSEGV", request_ids=["guilty"])["message"]
    assert line(logged, blamed="guilty")["stage"] == "generate"
    assert line(logged, logger="seqserve.stderr")  # the worker's stack


def test_a_failed_start_is_json_too(tmp_path):
    done = run("serve", tmp_path, "--log-format=json", "--http-port=0", "--grpc-port=0")
    assert done.returncode == 1
    assert [json.loads(one) for one in done.stderr.splitlines()][-1]["message"][:9] == "seqserve:"


def test_status_shows_who_is_in_the_queue(server):
    with server.unread(
        {"instances": ["hello"] * 256, "parameters": {"max_new_tokens": 512, "min_new_tokens": 512}}
    ):
        (found,) = eventually(lambda: [c for c in server.status()["callers"] if c["running"]])
    assert (found["caller"], found["requests"], found["instances"]) == ("127.0.0.1", 1, 256)
    assert found["seconds"] > 0
    eventually(lambda: not server.status()["callers"])


def test_spans_reach_a_collector(bart):
    received = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, args=(0.01,), daemon=True).start()
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}"}
        with Server(model=bart, env=env | {"OTEL_SERVICE_NAME": "parser"}) as server:
            for name, flag in (("sampled", "01"), ("unsampled", "00")):
                send(server, name, SECRET, headers={"traceparent": f"00-{TRACE}-{PARENT}-{flag}"})
            server.logged(f"id=sampled .* trace_id={TRACE}")
            server.process.terminate()
            assert server.process.wait() == 0
        collector.shutdown()

    batches = ExportTraceServiceRequest.FromString(b"".join(received)).resource_spans
    *parts, root = (span for batch in batches for span in batch.scope_spans[0].spans)
    assert SECRET.encode() not in b"".join(received)
    assert re.search(r'service.name"\s+value {\s+string_value: "parser', str(batches[0].resource))
    assert (root.trace_id.hex(), root.parent_span_id.hex()) == (TRACE, PARENT)
    said = {one.key: one.value.string_value or one.value.int_value for one in root.attributes}
    assert root.name == f"POST {said['http.route']}" == "POST /v1/models/{model_name}:predict"
    assert (said["http.request.method"], said["http.response.status_code"]) == ("POST", 200)
    assert (said["url.scheme"], said["url.path"]) == ("http", "/v1/models/model:predict")
    assert [span.name for span in parts] == ["tokenize", "queue", "generate"]
    for span in parts:
        assert span.parent_span_id == root.span_id
        assert root.start_time_unix_nano <= span.start_time_unix_nano <= span.end_time_unix_nano
        assert span.end_time_unix_nano <= root.end_time_unix_nano


def test_a_grpc_span_has_the_rpc_attributes(bart):
    with Server(model=bart, env={"OTEL_TRACES_EXPORTER": "console"}) as server:
        over_grpc(server, request(["hello"]))
        server.process.terminate()
        assert server.process.wait() == 0
        assert '"name": "inference.GRPCInferenceService/ModelInfer"' in server.log
        for pair in ('"rpc.system": "grpc"', '"rpc.method": "ModelInfer"', 'status_code": 0'):
            assert pair in server.log


def test_with_no_variable_the_sdk_is_never_imported(bart):
    with Server(model=bart, env={"PYTHONPROFILEIMPORTTIME": "1"}) as server:
        server.predict("hello")
        server.logged("code=ok")
        assert "seqserve.api.telemetry.traces" in server.log
        assert "opentelemetry.sdk" not in server.log
