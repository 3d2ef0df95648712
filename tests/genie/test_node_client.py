"""genie-toolkit's own Predictor class, under Node."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from support import genie
from support.server import ForkedServer, flags, run_main

HERE = Path(__file__).parent
PREDICT = "/v1/models/nlp:predict"
pytestmark = pytest.mark.skipif(
    not (HERE / "node_modules").exists(), reason="run `make genie-client` first; it needs npm"
)


def check(url, **env):
    env = os.environ | {"SEQSERVE_THREADS": "1"} | env
    replies = json.loads(subprocess.check_output(["node", HERE / "client.js", url], env=env))
    assert replies.pop(7) == [{"answer": "$failed ;", "score": {"is_correct": 0}}]
    assert len(replies) == 29
    for candidates in replies:
        assert len(candidates) == 3
        assert all(c["answer"].startswith("$") and c["score"] == {} for c in candidates)


@pytest.fixture(scope="module")
def kfserver(parser):
    """Its first pass is greedy, and its second has two beams."""
    command = [genie.GENIENLP, "kfserver", "--path", parser]
    command += ["--num_beams", 1, 2, "--num_outputs", 1, 2]
    with ForkedServer(command, http_port=0, grpc_port=0, threads=1) as server:
        yield server


def test_over_http(kfserver):
    answered = kfserver.metric("requests_total", code="ok")
    check(f"kf+{kfserver.url}{PREDICT}")
    assert kfserver.metric("requests_total", code="ok") == answered + 1
    body = {"task": "almond_dialogue_nlu", "context": "word " * 1454, "question": "word 7"}
    (slot,) = kfserver.http.post(PREDICT, json=body).json()["predictions"]
    assert slot["details"][0]["tokens"] == 1461


def test_over_a_child_process(parser, tmp_path):
    (tmp_path / "genienlp").symlink_to(genie.GENIENLP)
    check(f"file://{parser}", PATH=f"{tmp_path}:{os.environ['PATH']}", GENIENLP_NUM_BEAMS="3")


def test_it_receives_is_correct(parser, kfserver, tmp_path):
    rows = [{"context": "null", "question": f"word {n}"} for n in range(40)]
    settings = {"model": parser, "genie_task": "almond_dialogue_nlu"}
    reply = kfserver.http.post(PREDICT, json={"task": settings["genie_task"], "instances": rows})
    answers = [prediction["answer"] for prediction in reply.json()["predictions"]]
    labelled = (row | {"gold": answers[n] * (n % 2)} for n, row in enumerate(rows))
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, labelled)))
    files = {"input": tmp_path / "in.jsonl", "output": tmp_path / "c.json"}
    assert run_main("calibrate", "--target_column=gold", *flags(**settings | files)).returncode == 0
    command = [genie.GENIENLP, "kfserver", "--path", parser, "--calibrator_paths", files["output"]]
    with ForkedServer(command, http_port=0, grpc_port=0, threads=1) as server:
        url = f"kf+{server.url}{PREDICT}"
        replies = json.loads(subprocess.check_output(["node", HERE / "client.js", url]))
    assert len(replies) == 30
    assert all(0 < one["score"]["is_correct"] < 1 for (one,) in replies[:7])
