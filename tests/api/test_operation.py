"""What an operator sees: routes, probes, logs and metrics."""

from pathlib import Path

import psutil
import pytest

from support.server import PREDICT, error_of


@pytest.mark.parametrize(
    ("method", "path", "status", "code"),
    [
        ("GET", "/nowhere", 404, "not_found"),
        ("POST", "/v1/models/other:predict", 404, "not_found"),
        ("GET", "/v2/models/other/ready", 404, "not_found"),
        ("POST", "/v1/models/model:explain", 404, "not_found"),
        ("DELETE", PREDICT, 405, "method_not_allowed"),
        ("POST", "/v2/repository/models/model/unload", 403, "forbidden"),
        ("POST", "/v2/repository/models/model/load", 403, "forbidden"),
    ],
)
def test_every_route_has_the_one_error_shape(server, method, path, status, code):
    error_of(server.http.request(method, path, json={"instances": ["a"]}), status, code)
    assert server.post("hello").status_code == 200


def test_status(server):
    status = server.status()
    assert status["model"] == "model"
    assert status["limits"]["max_input_tokens"] == 1024
    assert status["limits"]["max_output_tokens"] == 512
    workers = [(w["stage"], w["device"], w["state"], w["restarts"]) for w in status["workers"]]
    assert workers == [("annotate", "cpu", "ready", 0), ("generate", "cpu", "ready", 0)]
    assert status["crashes"] == []


def test_metrics_count_requests_and_tokens(server):
    def figures():
        return [
            server.metric("requests_total", code="ok"),
            server.metric("requests_total", code="invalid_request"),
            server.metric("input_tokens_sum"),
            server.metric("output_tokens_total"),
        ]

    before = figures()
    server.predict("hello", min_new_tokens=4, max_new_tokens=4)
    server.post("")
    assert [now - then for now, then in zip(figures(), before, strict=True)] == [1, 1, 3, 4]
    assert server.metric("workers_ready", model="model") == 2
    assert server.metric("queue_depth") == 0
    assert server.metric("worker_memory_bytes", stage="generate", kind="resident") > 0


def test_the_log_has_the_id_and_never_the_text(server):
    body = {"instances": ["my secret " * 2000]}
    reply = server.http.post(PREDICT, json=body, headers={"X-Request-Id": "call-17"})
    assert error_of(reply, 422, "input_too_long")["request_id"] == "call-17"
    server.logged(r"id=call-17 .*code=input_too_long")
    server.predict("my secret")
    assert "secret" not in server.log + reply.text


def test_an_id_that_could_forge_a_log_line_is_replaced(server):
    reply = server.http.get("/status", headers={"X-Request-Id": "a code=ok"})
    assert " " not in reply.headers["x-request-id"]


def test_no_process_has_torch_and_the_workers_have_no_grpc(server):
    def libraries(pid):
        return Path(f"/proc/{pid}/maps").read_text()

    assert "libtorch" not in libraries(server.process.pid)
    for stage in ("annotate", "generate"):
        assert "_kernels" in libraries(server.pid(stage))
        assert "libtorch" not in libraries(server.pid(stage))
    assert "cygrpc" not in libraries(server.pid("generate"))


def test_every_listener_obeys_host(server):
    connections = psutil.Process(server.process.pid).connections()
    hosts = [c.laddr.ip.removeprefix("::ffff:") for c in connections if c.status == "LISTEN"]
    assert hosts == ["127.0.0.1"] * 2
