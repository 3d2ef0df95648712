"""The front's seams: no server is needed, and callers take turns."""

import json
import subprocess
import sys

from support.server import PREDICT, error_of, eventually

ALONE = """
import asyncio, json, sys
sys.modules.update(dict.fromkeys(["fastapi", "kserve", "starlette", "torch", "uvicorn"]))
from seqserve.front.service import Service
from seqserve.settings import Settings

async def main():
    async with Service(Settings(model=sys.argv[1], threads=1)) as service:
        print(json.dumps(await service.predict({"instances": ["hello"]})))

asyncio.run(main())
"""


def test_the_service_needs_neither_a_server_nor_kserve(bart, server):
    reply = json.loads(subprocess.check_output([sys.executable, "-c", ALONE, bart]))
    assert reply["predictions"][0]["answer"] == server.answer("hello")


def test_one_line_does_not_wait_for_another_callers_long_instances(server):
    texts = [f"hello {number}" for number in range(256)]
    bulk = {"instances": texts, "parameters": {"min_new_tokens": 500}}
    admitted = server.metric("input_tokens_count")
    with server.unread(bulk), server.unread(bulk):
        eventually(lambda: server.metric("input_tokens_count") == admitted + 512)
        headers = {"X-Caller": "a b", "X-Request-Id": "one-line"}
        assert server.http.post(PREDICT, json={"instances": ["hello"]}, headers=headers).is_success
        (left,) = server.status()["callers"]
        assert (left["caller"], left["requests"], left["instances"]) == ("127.0.0.1", 2, 512)
    server.logged(r"id=one-line .* caller=a%20b instances=1 ")
    eventually(lambda: not server.status()["callers"])


def test_huge_texts_are_refused_without_being_counted_to_their_end(server):
    body = error_of(server.post(*["word " * 20_000] * 80), 422, "input_too_long")
    assert "Instance 0 is at least" in body["error"]
    assert len(body["details"]) == 80
    assert all(d["at_least"] and 1024 < d["tokens"] < 4000 for d in body["details"])
    (exact,) = error_of(server.post("word " * 20_000), 422, "input_too_long")["details"]
    assert exact["tokens"] > 20_000
    assert "at_least" not in exact
