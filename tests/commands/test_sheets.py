"""Tables as Excel saves them, and a run that is stopped."""

import datetime
import json
import signal
import subprocess

import openpyxl
import pytest

from support.server import SEQSERVE, eventually, flags, run_main


@pytest.fixture(scope="module")
def settings(bart):
    return flags(model=bart, threads=1)


def workbook(path, *rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return path


def results_of(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_a_workbook(run_warm, server, settings, tmp_path):
    text = 'São Tomé; a, b\n"c"'
    rows = [["Tickets"], [], ["Id", "Text", "Day"], [7.0, text, datetime.date(2026, 1, 2)], []]
    path = workbook(tmp_path / "in.XLSX", *rows, [8, 1984])
    first, second = results_of(run_warm("predict", "--input", path, *settings))
    assert first["input"] == {"Id": "7", "Text": text, "Day": "2026-01-02"}
    assert [first["answer"], second["answer"]] == [server.answer(text), server.answer("1984")]
    done = run_warm("evaluate", "--input", path, "--target-column", "id", "--json", *settings)
    assert json.loads(done.stdout)["rows"] == 2
    path.write_text("id,text")
    assert "as a workbook" in run_warm("predict", "--input", path, *settings).stderr


def test_a_workbook_as_a_catalog(tmp_path):
    path = workbook(tmp_path / "places.xlsx", ["id", "title"], [1, "São Tomé"])
    assert run_main("catalog", "build", path, tmp_path / "index").returncode == 0
    done = run_main(
        "predict", "to São Tomé", *flags(annotator="catalog", catalog=path, generator="none")
    )
    assert "-> 1 São Tomé" in done.stdout


def test_another_encoding(run_warm, server, settings, tmp_path):
    (path := tmp_path / "in.csv").write_bytes("id;text\r\n7;São Tomé\r\n".encode("cp1252"))
    (line,) = results_of(run_warm("predict", "--input", path, *settings))
    assert ("--encoding" in line["error"], line["input"]["id"]) == (True, "7")
    (line,) = results_of(run_warm("predict", "--input", path, "--encoding", "cp1252", *settings))
    assert line["answer"] == server.answer("São Tomé")
    for name in ("klingon", "hex"):
        assert "is unknown" in run_warm("predict", "--input", path, "--encoding", name).stderr


def test_an_encoding_is_not_that_of_a_model_folders_catalog(tmp_path):
    (tmp_path / "seqserve.toml").write_text('version = 1\ngenerator = "none"\ncatalog = "a.csv"')
    for name, encoding in (("a.csv", "utf-8"), ("b.csv", "cp1252")):
        (tmp_path / name).write_text("id,title\n1,São Tomé\n", encoding)
    predict = ["predict", "to São Tomé", *flags(model=tmp_path, encoding="cp1252")]
    assert "-> 1 São Tomé" in run_main(*predict).stdout
    assert "-> 1 São Tomé" in run_main(*predict, "--catalog", tmp_path / "b.csv").stdout
    build = ["catalog", "build", tmp_path / "b.csv", tmp_path / "index"]
    assert "--encoding" in run_main(*build).stderr
    assert run_main(*build, "--encoding", "cp1252").returncode == 0


def test_ctrl_c_says_what_was_written(settings, tmp_path):
    (tmp_path / "in.txt").write_text("hello there\n" * 20_000)
    out = tmp_path / "out.jsonl"
    command = [SEQSERVE, "predict", *flags(input=tmp_path / "in.txt", output=out), *settings]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        eventually(lambda: out.exists() and out.stat().st_size > 10_000)
        process.send_signal(signal.SIGINT)
        stderr = process.communicate()[1]
    assert process.returncode == 130
    assert "/20000" not in stderr  # The progress bar is only for a terminal.
    assert f"with {len(out.read_text().splitlines())} rows written. Add --resume" in stderr
