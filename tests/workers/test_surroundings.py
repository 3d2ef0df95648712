"""Nothing around the server stops it: its log, its limits, a shortage of memory, or a helper."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import threading

import httpx
import psutil
import pytest

from seqserve.commands.drill.target import PRESSURE_FILE
from support.clients import over_grpc, request, strings
from support.server import (
    PREDICT,
    SEQSERVE,
    Server,
    are_gone,
    eventually,
    flags,
    free_port,
    together,
)
from support.translators import COPYING

SHORT = {"instances": ["hello"], "parameters": {"max_new_tokens": 1}}


@contextlib.contextmanager
def serving(model, shell="", log_format="text", **streams):
    """Yield a ready server's process and a client, for a test that cannot read its log."""
    port = free_port()
    settings = flags(model=model, http_port=port, grpc_port=0, threads=1, log_format=log_format)
    command = ["sh", "-c", f'exec "$@" {shell}', "sh", SEQSERVE, "serve", *settings]
    with (
        subprocess.Popen(command, **streams) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client,
    ):

        def is_ready():
            assert process.poll() is None
            with contextlib.suppress(httpx.TransportError):
                return client.get("/v2/health/ready").is_success

        try:
            eventually(is_ready)
            yield process, client
        finally:
            process.kill()


def dropped_lines(client):
    page = client.get("/metrics").text
    return float(re.search(r"^seqserve_log_lines_dropped_total (\S+)", page, re.M)[1])


def test_a_log_that_nobody_reads_costs_only_lines(bart):
    long_line = {"X-Request-Id": "a" * 120, "X-Caller": "b" * 60}
    with serving(bart, stderr=subprocess.PIPE) as (process, client):
        while not dropped_lines(client):
            for _ in range(500):
                assert client.post(PREDICT, json={}, headers=long_line).status_code == 422
        assert client.post(PREDICT, json=SHORT).is_success
        assert client.get("/v2/health/live").is_success
        process.terminate()
        assert process.wait(60) == 0


def test_a_json_log_whose_pipe_closes_costs_only_lines(bart):
    with serving(bart, log_format="json", stderr=subprocess.PIPE) as (process, client):
        process.stderr.close()
        assert all(client.post(PREDICT, json=SHORT).is_success for _ in range(5))
        eventually(lambda: dropped_lines(client))
        process.terminate()
        assert process.wait(60) == 0


def test_it_runs_with_its_standard_streams_closed(bart):
    with serving(bart, shell="<&- >&- 2>&-") as (_, client):
        body = {"instances": ["hello"], "parameters": {"regex": "dog|fox"}}
        assert client.post(PREDICT, json=body).json()["predictions"][0]["answer"] in ("dog", "fox")


def test_idle_connections_give_way_at_the_limit_of_open_files(bart):
    settings = flags(model=bart, http_port=0, grpc_port=0, threads=1)
    command = ["sh", "-c", 'ulimit -n 512; exec "$@"', "sh", SEQSERVE, "serve", *settings]
    with Server(command) as server, contextlib.ExitStack() as idle:
        assert "since ulimit -n is 512" in server.log
        expected = server.answer("hello")
        for port in (server.port, int(server.grpc.rpartition(":")[2])):
            for _ in range(600):
                idle.enter_context(socket.create_connection(("127.0.0.1", port)))
        os.kill(server.pid("generate"), signal.SIGKILL)
        body = {"instances": ["hello"]}
        assert httpx.post(server.url + PREDICT, json=body, timeout=60).is_success

        def answer_over_grpc():
            with contextlib.suppress(Exception):  # until the idle ones have been ended
                return strings(over_grpc(server, request(["hello"])), "answer")

        assert eventually(answer_over_grpc) == [expected]


@pytest.fixture(scope="module")
def faulty(copier):
    with Server(faulty=True, model=copier, stall_timeout=3, **COPYING) as running:
        yield running


def helpers(server, stage):
    workers = server.status()["helpers"]
    return [worker["pid"] for worker in workers if worker["stage"] == stage and worker["pid"]]


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_the_checker_of_constraints_is_replaced_and_its_jobs_replayed(faulty, fault):
    assert faulty.answer("dog", regex="dog|fox") == "dog"
    victims = [psutil.Process(pid) for pid in helpers(faulty, "constraints")]
    for victim in victims:
        victim.suspend()
    threading.Timer(0.3, lambda: [victim.send_signal(fault) for victim in victims]).start()
    answers = together(lambda n: faulty.answer("dog", regex=f"dog|fox{n}{fault:d}"), range(16))
    assert answers == ["dog"] * 16
    eventually(lambda: are_gone(victims))


def test_costly_patterns_hold_up_nobody_else(faulty):
    slow = {"instances": ["a" * 60 + "!"], "parameters": {"protect_patterns": ["(a|aa)+$"]}}
    assert faulty.answer("the dog", protect_patterns=["dog"]) == "the dog"
    workers = [psutil.Process(pid) for pid in helpers(faulty, "patterns")]
    with contextlib.ExitStack() as stuck:
        for worker in workers:
            worker.suspend()
            stuck.callback(worker.resume)
        for _ in range(6):
            stuck.enter_context(faulty.unread(slow))
        eventually(lambda: sum(caller["requests"] for caller in faulty.status()["callers"]) == 6)
        assert faulty.answer("The dog is here. " * 400).count("dog") == 400
    assert "Simplify it" in faulty.http.post(PREDICT, json=slow).json()["error"]


def test_memory_that_others_took_blames_no_input(faulty):
    texts = [f"the dog number {number} " * 8 for number in range(32)]
    (faulty.folder / PRESSURE_FILE).touch()
    try:
        assert faulty.post(*texts, num_beams=16).status_code in (200, 503)
    finally:
        (faulty.folder / PRESSURE_FILE).unlink()
    assert faulty.post(*texts, num_beams=16).status_code == 200
    assert faulty.metric("quarantined_inputs") == 0


def test_equal_texts_of_a_request_run_once(faulty):
    def tokens_for(*texts):
        before = faulty.metric("batch_size_sum", stage="generate")
        assert [row["answer"] for row in faulty.predict(*texts)] == list(texts)
        return faulty.metric("batch_size_sum", stage="generate") - before

    assert tokens_for(*["The dog is here. The dog is here."] * 200) < 20


def test_a_page_of_too_many_paragraphs_is_refused_before_it_is_parsed(faulty):
    reply = faulty.post(*["<p>The dog is here.</p>" * 1000] * 256, text_format="html")
    assert reply.status_code == 413


def test_html_may_end_inside_a_tag(faulty):
    assert faulty.answer('The dog. <a href="/b', text_format="html") == 'The dog. <a href="/b'
