"""`seqserve predict` into tables and plain text, and `--resume`."""

import csv
import subprocess

import pytest

from seqserve.commands.predict.output import Output
from seqserve.formats.tables import Row
from support.server import SEQSERVE, eventually, flags, run

ROW = Row(1, {"text": "a"})


@pytest.fixture(scope="module")
def settings(bart):
    return flags(model=bart, threads=1)


@pytest.mark.parametrize(("name", "delimiter"), [("out.csv", ","), ("OUT.TSV", "\t")])
def test_a_table_keeps_the_rows_own_columns(server, settings, tmp_path, name, delimiter):
    (tmp_path / "in.csv").write_text('Id;Text;Answer\n-1.5;"São\nTomé, ""x""";=1+1\n2;;@me\n')
    asked = flags(input="in.csv", output=name, parameters='{"answer_prefix": "=cmd"}')
    assert run("predict", *asked, *settings, cwd=tmp_path).returncode == 1

    assert (tmp_path / name).read_bytes().startswith(b"\xef\xbb\xbfId")
    with (tmp_path / name).open(encoding="utf-8-sig", newline="") as file:
        good, bad = csv.DictReader(file, delimiter=delimiter)
    assert list(good.values())[:3] == ["-1.5", 'São\nTomé, "x"', "'=1+1"]
    assert good["seqserve_answer"] == "'" + server.answer(good["Text"], answer_prefix="=cmd")
    assert float(good["logprob"]) < 0
    assert (bad["Id"], bad["Answer"], bad["error"]) == ("2", "'@me", "Row 4: text is empty.")


def test_plain_text_comes_back_line_for_line(server, settings, tmp_path):
    (tmp_path / "in.txt").write_text("\nHello there. Who wrote it?\n\n---\nA title\n")
    done = run(
        "predict",
        *flags(input="in.txt", output="out.txt", split="sentences"),
        *settings,
        cwd=tmp_path,
    )
    assert done.returncode == 0, done.stderr
    expected = server.answer((tmp_path / "in.txt").read_text(), split="sentences")
    assert (tmp_path / "out.txt").read_text() == expected


def test_resume_after_kills(t5, settings, tmp_path):
    rows = "".join(f'{n},"hello\nword {n}"\n' for n in range(1500))
    (tmp_path / "in.csv").write_text(f"id,text\n{rows}")
    (tmp_path / "other.csv").write_text(f"id,text\n0,bye\n{rows}")
    command = ["predict", *flags(input="in.csv", max_batch_size=4), *settings]
    assert run(*command, "--output=whole.csv", cwd=tmp_path).returncode == 0
    whole, output = (tmp_path / "whole.csv").read_bytes(), tmp_path / "out.csv"
    command += ["--output=out.csv", "--resume"]
    for least in (100, len(whole) // 3):
        with subprocess.Popen([SEQSERVE, *command], cwd=tmp_path) as process:
            eventually(lambda: output.exists() and output.stat().st_size > least)  # noqa: B023
            process.kill()
    torn = output.read_bytes() + b'9,"hal'
    output.write_bytes(torn)
    assert len(torn) < len(whole)

    forgetful = run(*command[:-1], cwd=tmp_path)
    assert (forgetful.returncode, output.read_bytes()) == (1, torn)
    assert "did not finish. Add --resume to go on with it, or --overwrite" in forgetful.stderr

    others = {
        "input": "other.csv",
        "model": t5,
        "prompt": "a {text}",
        "parameters": '{"num_beams": 2}',
    }
    for name, value in others.items():
        rest = [word for word in command if not word.startswith(f"--{name}=")]
        done = run(*rest, f"--{name}={value}", cwd=tmp_path)
        assert (done.returncode, output.read_bytes()) == (1, torn)
        assert "Cannot resume" in done.stderr
        assert name in done.stderr.splitlines()[-1]
    assert run(*command, "--threads=2", cwd=tmp_path).returncode == 0
    assert output.read_bytes() == whole


def begun(path, is_finished=False):
    with Output(path, []) as output:
        output.begin(lambda version: {})
        output.write(b"one\n", [ROW])
        if is_finished:
            output.finish(lambda spool, file: None)
    return path


def test_an_output_that_was_edited_or_has_no_journal_is_not_resumed(tmp_path):
    (path := begun(tmp_path / "out.jsonl")).write_bytes(b"two\n")
    with Output(path, []) as output, pytest.raises(Exception, match="has been changed"):
        output.skip_answered(iter([ROW]), lambda version: {})
    moved = path.rename(tmp_path / "moved")
    with Output(moved, []) as output, pytest.raises(Exception, match="journal"):
        output.skip_answered(iter([ROW]), lambda version: {})


def test_one_run_holds_an_output_at_a_time(settings, tmp_path):
    with Output(path := begun(tmp_path / "out.jsonl"), []):
        for flag in ("--resume", "--overwrite"):
            done = run("predict", "hello", f"--output={path}", flag, *settings)
            assert (done.returncode, path.read_bytes()) == (1, b"one\n")
            assert "Another run is writing" in done.stderr


@pytest.mark.parametrize(("is_finished", "flag"), [(True, "--seed=1"), (False, "--overwrite")])
def test_what_may_be_replaced(settings, tmp_path, is_finished, flag):
    path = begun(tmp_path / "out.jsonl", is_finished)
    assert run("predict", "hello", f"--output={path}", flag, *settings).returncode == 0
    assert b"hello" in path.read_bytes()
