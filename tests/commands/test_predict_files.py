"""`seqserve predict` into tables and plain text, and `--resume`."""

import csv
import subprocess

import pytest

from seqserve.commands.predict.output import OutputFile
from seqserve.contract.errors import StartError
from seqserve.formats.tables import Row
from support.server import SEQSERVE, eventually, flags

ROW = Row(1, {"text": "a"})


@pytest.fixture(scope="module")
def settings(bart):
    return flags(model=bart, threads=1, max_batch_size=4)


@pytest.mark.parametrize(("name", "delimiter"), [("out.csv", ","), ("OUT.TSV", "\t")])
def test_a_table_keeps_the_rows_own_columns(run_warm, server, settings, tmp_path, name, delimiter):
    (tmp_path / "in.csv").write_text('Id;Text;Answer\n-1.5;"São\nTomé, ""x""";=1+1\n2;;@me\n')
    files = flags(input="in.csv", output=name, parameters='{"answer_prefix": "=cmd"}')
    assert run_warm("predict", *files, *settings, cwd=tmp_path).returncode == 1

    assert (tmp_path / name).read_bytes().startswith(b"\xef\xbb\xbfId")
    with (tmp_path / name).open(encoding="utf-8-sig", newline="") as file:
        good, bad = csv.DictReader(file, delimiter=delimiter)
    assert list(good.values())[:3] == ["-1.5", 'São\nTomé, "x"', "'=1+1"]
    assert good["seqserve_answer"] == "'" + server.answer(good["Text"], answer_prefix="=cmd")
    assert float(good["logprob"]) < 0
    assert (bad["Id"], bad["Answer"], bad["error"]) == ("2", "'@me", "Row 4: text is empty.")


def test_plain_text_comes_back_line_for_line(run_warm, server, settings, tmp_path):
    (tmp_path / "in.txt").write_text("\nHello there. Who wrote it?\n\n---\nA title\n")
    files = flags(input="in.txt", output="out.txt")
    done = run_warm("predict", *files, "--split=sentences", *settings, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    expected = server.answer((tmp_path / "in.txt").read_text(), split="sentences")
    assert (tmp_path / "out.txt").read_text() == expected


def test_resume_after_kills(run_warm, t5, settings, tmp_path):
    rows = "".join(f'{n},"hello\nword {n}"\n' for n in range(600))
    (tmp_path / "in.csv").write_text(f"id,text\n{rows}")
    (tmp_path / "other.csv").write_text(f"id,text\n0,bye\n{rows}")
    command = ["predict", "--input=in.csv", *settings]
    assert run_warm(*command, "--output=whole.csv", cwd=tmp_path).returncode == 0
    whole, output = (tmp_path / "whole.csv").read_bytes(), tmp_path / "out.csv"
    command += ["--output=out.csv", "--resume"]

    def kill_after(size, *more_flags):
        with subprocess.Popen([SEQSERVE, *command, *more_flags], cwd=tmp_path) as process:
            eventually(lambda: output.exists() and output.stat().st_size > size)
            process.kill()

    kill_after(100)
    kill_after(len(whole) // 3, "--threads=2")  # A setting that only changes the speed may differ.
    torn = output.read_bytes() + b'9,"hal'
    output.write_bytes(torn)
    assert len(torn) < len(whole)

    without_resume = run_warm(*command[:-1], cwd=tmp_path)
    assert (without_resume.returncode, output.read_bytes()) == (1, torn)
    assert "did not finish. Add --resume to go on with it, or --overwrite" in without_resume.stderr

    changes = {
        "input": "other.csv",
        "model": t5,
        "prompt": "a {text}",
        "parameters": '{"num_beams": 2}',
    }
    for name, value in changes.items():
        unchanged = [word for word in command if not word.startswith(f"--{name}=")]
        done = run_warm(*unchanged, f"--{name}={value}", cwd=tmp_path)
        assert (done.returncode, output.read_bytes()) == (1, torn)
        assert "Cannot resume" in done.stderr
        assert name in done.stderr.splitlines()[-1]
    assert run_warm(*command, cwd=tmp_path).returncode == 0
    assert output.read_bytes() == whole


def empty_identity(version):
    return {}


def write_one_row(path, is_finished=False):
    with OutputFile(path, []) as output:
        output.begin(empty_identity)
        output.write(b"one\n", [ROW])
        if is_finished:
            output.finish(lambda spool, file: None)
    return path


def test_an_output_that_was_edited_or_has_no_journal_is_not_resumed(tmp_path):
    path = write_one_row(tmp_path / "out.jsonl")
    path.write_bytes(b"two\n")
    with OutputFile(path, []) as output, pytest.raises(StartError, match="has been changed"):
        output.resume(iter([ROW]), empty_identity)
    moved = path.rename(tmp_path / "moved")
    with OutputFile(moved, []) as output, pytest.raises(StartError, match="its journal"):
        output.resume(iter([ROW]), empty_identity)


@pytest.mark.parametrize("flag", ["--resume", "--overwrite"])
def test_one_run_holds_an_output_at_a_time(run_warm, settings, tmp_path, flag):
    path = write_one_row(tmp_path / "out.jsonl")
    with OutputFile(path, []):
        done = run_warm("predict", "hello", f"--output={path}", flag, *settings)
    assert (done.returncode, path.read_bytes()) == (1, b"one\n")
    assert "Another run is writing" in done.stderr


@pytest.mark.parametrize(("is_finished", "flag"), [(True, "--seed=1"), (False, "--overwrite")])
def test_what_may_be_replaced(run_warm, settings, tmp_path, is_finished, flag):
    path = write_one_row(tmp_path / "out.jsonl", is_finished)
    assert run_warm("predict", "hello", f"--output={path}", flag, *settings).returncode == 0
    assert b"hello" in path.read_bytes()
