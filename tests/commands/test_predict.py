"""`seqserve predict` on a sentence, a table and a pipe."""

import json
import os
import signal
import subprocess

import psutil
import pytest

from support.server import SEQSERVE, are_gone, eventually, flags

TEXT = "find me a movie with chris pratt"


@pytest.fixture(scope="module")
def settings(bart, tagger):
    return flags(model=bart, annotator="ner", annotator_model=tagger, threads=1)


def parse_lines(text):
    return [json.loads(line) for line in text.split("\n")[:-1]]


def test_a_sentence(run_warm, server, settings):
    done = run_warm("predict", TEXT, *settings)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(f"{server.answer(TEXT)}\n  chris pratt (PER), probability ")


def test_a_table_with_bad_rows(run_warm, server, settings, tmp_path):
    texts = [f"{TEXT} {'word ' * (n % 7)}{n}" for n in range(150)]
    texts[3], texts[5] = "word " * 1461, ""
    table = "".join(f"{n};{text}\r\n" for n, text in enumerate(texts))
    (tmp_path / "in.csv").write_text(f"\ufeffID;Text\r\n;\r\n{table}9;a;b\r\n")

    files = flags(input="in.csv", output="out.jsonl", parameters='{"num_beams": 2}')
    done = run_warm("predict", *files, *settings, cwd=tmp_path)

    assert (done.returncode, done.stdout) == (1, "")
    assert "148 answered, 3 failed" in done.stderr
    *results, last = parse_lines((tmp_path / "out.jsonl").read_text())
    assert [line["input"] for line in results] == [
        {"ID": str(n), "Text": t} for n, t in enumerate(texts)
    ]
    expected = server.predict(*texts, num_beams=2, on_error="partial")
    for key in ("answer", "usage", "code"):
        assert [line.get(key) for line in results] == [reply.get(key) for reply in expected]
    assert results[0]["entities"][0]["text"] == "chris pratt"
    assert [line["row"] for line in (results[3], results[5], last)] == [6, 8, 153]
    assert results[3]["error"].startswith("Row 6 is 1464 tokens; the limit is 1024.")


def test_json_lines_that_are_not_instances(run_warm, settings):
    rows = ['{"text": "hello", "id": [1]}', "{", '{"text": 5}', '{"a": 1}', '{"text": "\\ud800"}']
    done = run_warm("predict", *settings, input="\n".join(rows))
    good, *bad = parse_lines(done.stdout)
    assert (good["input"]["id"], "answer" in good) == ([1], True)
    assert [(line["row"], line["code"]) for line in bad] == [
        (n, "invalid_request") for n in (2, 3, 4, 5)
    ]


def test_a_pipe_is_answered_as_it_comes_with_no_port_and_survives_a_kill(server, settings):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with psutil.Popen([SEQSERVE, "predict", *settings], text=True, **pipes) as process:

        def ask():
            print(TEXT, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())["answer"]

        assert ask() == server.answer(TEXT)
        assert process.connections("inet") == []
        family = process.children(recursive=True)
        for worker in [member for member in family if member.ppid() != process.pid]:
            os.kill(worker.pid, signal.SIGKILL)
        assert ask() == server.answer(TEXT)

        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        assert "Traceback" not in process.stderr.read()
    eventually(lambda: are_gone(family))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--input=in.txt", "--output=./in.txt"], "--output is the input"),
        (["--input=none.txt", "--output=in.txt"], "Cannot read none.txt"),
        (["--input=in.txt", "--output=no/out"], "Cannot write no/out"),
        (["a", "--output=in.txt", "--overwrite", "--model=./none"], "none"),
        (["a", '--parameters={"beams": 2}'], "beams is not a known name"),
        (["a", "--output=in.txt", "--overwrite", "--num_beams=99"], "num_beams is 99"),
        (["a", "--output=in.txt"], "in.txt exists. Add --overwrite"),
    ],
)
def test_a_mistake_gets_one_line_and_loses_nothing(run_warm, settings, tmp_path, arguments, cause):
    (tmp_path / "in.txt").write_text("hello\n")
    done = run_warm("predict", *settings, *arguments, cwd=tmp_path)
    assert done.returncode == 1
    assert cause in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert (tmp_path / "in.txt").read_text() == "hello\n"
