"""What browsers, proxies and load balancers expect."""

import gzip
import json

import pytest

from support.server import PREDICT, ForkedServer, error_of

BODY = json.dumps({"instances": ["hello there"]}).encode()
APP = "https://app.example.com"
KEY = {"Authorization": "Bearer sesame"}


@pytest.fixture(scope="module")
def proxied(bart):
    with ForkedServer(
        model=bart, cors_origins=f"{APP}/", root_path="/ml", api_key="sesame"
    ) as running:
        yield running


def preflight(server, origin):
    asked = {"Origin": origin, "Access-Control-Request-Method": "POST"}
    return server.http.options(
        PREDICT, headers=asked | {"Access-Control-Request-Headers": "authorization"}
    )


def test_cors(server, proxied):
    allowed = "access-control-allow-origin"
    assert preflight(proxied, APP).headers[allowed] == APP
    assert allowed not in preflight(proxied, "https://other.example.com").headers
    assert allowed not in preflight(server, APP).headers
    refused = proxied.http.post(PREDICT, content=BODY, headers={"Origin": APP})
    assert (refused.status_code, refused.headers[allowed]) == (401, APP)


@pytest.mark.parametrize("path", ["/generate", "/generate/", "/ml/generate/"])
def test_a_prefix_and_a_last_slash(proxied, path):
    assert proxied.http.post(path, json={"inputs": "hello"}, headers=KEY).status_code == 200


def test_the_description_names_the_prefix(proxied):
    assert proxied.http.get("/openapi.json", headers=KEY).json()["servers"] == [{"url": "/ml"}]


def test_gzip(server):
    def post(body):
        return server.http.post(PREDICT, content=body, headers={"Content-Encoding": "gzip"})

    assert post(gzip.compress(BODY)).json() == server.http.post(PREDICT, content=BODY).json()
    error_of(post(gzip.compress(BODY + b" " * (9 << 20))), 413, "request_too_large")
    for broken in (BODY, gzip.compress(BODY)[:-6]):
        error_of(post(broken), 400, "malformed_request")


@pytest.mark.parametrize("path", ["/health", "/v2/health/live", "/v2/health/ready"])
def test_head_on_a_probe(proxied, path):
    reply = proxied.http.head(path)
    assert (reply.status_code, reply.content) == (200, b"")


@pytest.mark.parametrize(
    ("path", "allowed"), [(PREDICT, "POST"), ("/health", "GET HEAD"), ("/", "GET HEAD POST")]
)
def test_allow(server, path, allowed):
    assert sorted(server.http.delete(path).headers["allow"].split(", ")) == allowed.split()
