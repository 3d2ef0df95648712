"""`seqserve-genienlp`, over stdin, TCP and HTTP."""

import json
import re
import socket
import subprocess

import psutil
import pytest

from seqserve.commands import genienlp
from support import bootleg, genie, models
from support.in_process import call_main
from support.server import ForkedServer, eventually

LINES = [{"id": n, "task": "almond", "context": f"word {n}", "question": "q"} for n in range(300)]


@pytest.fixture(scope="module")
def stdin_replies(parser):
    """The replies of one run: five to awkward lines, and then one to each of LINES."""
    long = {"context": "word " * 1500, "question": "a"}
    lines = [
        '\ufeff{"id": "a", "context": "hello", "question": "there"}\r',
        "{nope",
        "",
        "x" * 20_000,
        {"id": 4, "instances": [long, {"context": "hello", "question": "there", "answer": None}]},
        {"id": 5, "instances": []},
    ]
    lines += [line | {"options": {"max_output_length": 20}} for line in LINES]
    flags = ["--path", parser, "--devices", 0, 1, "--embeddings", "x"]
    flags += ["--max_request_bytes", 9999, "--max_queue", 8]
    return genie.over_stdin(lines, *flags)


def test_stdin_answers_every_line_in_order(stdin_replies, bart):
    single, broken, huge, batch, empty, *others = stdin_replies

    assert [reply["id"] for reply in others] == [line["id"] for line in LINES]
    model, tokenizer = models.load(bart)
    ids = tokenizer("hello </s> there")["input_ids"]
    (output,) = models.generated(model, ids, max_new_tokens=149, min_new_tokens=2)
    assert (single["id"], single["answer"]) == ("a", tokenizer.decode(output, True))
    assert [broken["code"], huge["code"]] == ["malformed_request", "request_too_large"]
    refused, answered = batch["instances"]
    assert (refused["answer"], refused["score"]) == ("$failed ;", {"is_correct": 0})
    assert (refused["code"], answered["answer"]) == ("input_too_long", single["answer"])
    assert (empty["id"], empty["code"]) == (5, "invalid_request")


@pytest.fixture(scope="module")
def undisturbed(stdin_replies):
    return [(reply["id"], reply["answer"]) for reply in stdin_replies[-len(LINES) :]]


@pytest.mark.parametrize("transport", ["--stdin", "--port=0"])
def test_killing_a_worker_loses_no_line(parser, undisturbed, tmp_path, transport):
    command = [genie.GENIENLP, "server", transport, f"--path={parser}", "--threads=1"]
    command += ["--max_output_length=20", "--max_batch_size=4"]
    log = tmp_path / "log"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log.open("w")}
    with subprocess.Popen(command, **pipes) as process:
        try:
            if transport == "--stdin":
                process.stdin.write(genie.as_lines(LINES).encode())
                process.stdin.close()
                stream = process.stdout
            else:
                port = eventually(lambda: re.search(r"lines on \S+:(\d+)", log.read_text()))[1]
                connection = socket.create_connection(("127.0.0.1", int(port)))
                connection.sendall(genie.as_lines(LINES).encode())
                connection.shutdown(socket.SHUT_WR)
                stream = connection.makefile("rb")
            first = stream.readline()
            front = psutil.Process(process.pid)
            listening = [c for c in front.connections() if c.status == "LISTEN"]
            max(front.children(), key=lambda child: child.create_time()).kill()
            replies = [json.loads(line) for line in (first, *stream)]
            if transport != "--stdin":
                process.terminate()
            assert process.wait() == 0
        finally:
            process.kill()
    assert [(reply["id"], reply["answer"]) for reply in replies] == undisturbed
    assert "SIGKILL" in log.read_text()
    assert len(listening) == (transport != "--stdin")


def with_entities(parser, tmp_path):
    config = {"do_ned": True, "add_entities_to_text": "append", "bootleg_model": "mini"}
    bootleg.database(tmp_path / "database" / "wiki_entity_data")
    model = genie.changed(parser, tmp_path / "model", **config, ned_retrieve_method="bootleg")
    return [genie.GENIENLP, "kfserver", "--path", model, "--database_dir", tmp_path / "database"]


@pytest.mark.parametrize("annotator", ["catalog", None])
def test_a_model_with_entities_end_to_end(parser, tagger, tmp_path, annotator):
    command = [*with_entities(parser, tmp_path), "--num_beams", 1, 3, "--num_outputs", 1, 3]
    (tmp_path / "model" / "is_correct.calib").write_bytes(b"never read")
    bootleg.folder(tmp_path / "database" / "mini", tagger)
    env = {"SEQSERVE_ANNOTATOR": annotator or ""}
    with ForkedServer(command, env=env, http_port=0, grpc_port=0, threads=1) as server:

        def predict(task, question, **body):
            body |= {"task": task, "instances": [{"context": "null", "question": question}]}
            return server.http.post("/v1/models/nlp:predict", json=body).json()["predictions"][0]

        found = predict("contextual_almond", "with chris pratt")
        spelt = predict("generic", "with chris pratt <e> chris pratt ( film actor | human ) ; </e>")
        assert [(e["field"], e["id"]) for e in found["entities"]] == [("question", "Q1")]
        assert [candidate["score"] for candidate in found["candidates"]] == [{}] * 4
        assert found["usage"] == spelt["usage"]
        assert found["logprob"] == pytest.approx(spelt["logprob"], abs=1e-3)
        assert re.search(r"hold code: is_correct.*seqserve calibrate", server.log)
        assert f"annotator  {annotator or 'bootleg'}" in server.log


def test_old_bootleg_weights_are_refused_with_the_way_out(parser, tmp_path):
    _, *arguments = with_entities(parser, tmp_path)
    (tmp_path / "database" / "mini").mkdir()
    (tmp_path / "database/mini/bootleg_config.yaml").write_text("model_config: {attn_class: B}")
    done = call_main(genienlp.main, [*arguments, "--http_port=0", "--grpc_port=0"])
    assert done.returncode == 1
    assert "set annotator to catalog" in done.stderr
