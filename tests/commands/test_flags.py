"""The command lines' flags, help and errors. Every command here runs in the test's process."""

import gc
import logging
import os
import re
import signal
import sys

import pytest

from released import surface
from seqserve import Settings
from seqserve.commands import cli, genienlp
from seqserve.commands.main import build_parser, main

PARSERS = surface.command_parsers()
WITH_SETTINGS = [words for words, parser in PARSERS.items() if "--threads" in parser.flags()]


def run(command_line):
    program, *words = command_line.split()
    return {"seqserve": main, "seqserve-genienlp": genienlp.main}[program](words)


def help_of(command, capsys):
    """Return the flags under each heading of a command's help, in the order shown."""
    assert run(f"{command} --help") == 0
    _, *parts = re.split(r"^(\w[\w' ]*):\n", capsys.readouterr().out, flags=re.MULTILINE)
    return {
        heading: re.findall(r"^  (--\w+)", body, re.MULTILINE)
        for heading, body in zip(parts[::2], parts[1::2], strict=True)
    }


@pytest.mark.parametrize(
    ("words", "nearest"),
    [
        ("serve --port 80", "--http_port"),
        ("serve --modle x", "--model"),
        ("predict hi --num-beam=2", "--num_beams"),
        ("catalog build a b --encodng x", "--encoding"),
    ],
)
def test_a_wrong_flag_gets_the_nearest(words, nearest, capsys):
    assert run(f"seqserve {words}") == 2
    assert f"Did you mean {nearest}?" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command_line", "flag", "takers"),
    [
        ("seqserve predict --input a.csv --http-port 80", "--http_port", "serve"),
        ("seqserve drill --host=0.0.0.0", "--host", "serve"),
        ("seqserve translate a.md --details", "--details", "serve, predict and drill"),
        ("seqserve serve --output a", "--output", "predict, translate, calibrate and train"),
        ("seqserve catalog build a b --resume", "--resume", "predict and train"),
        ("seqserve-genienlp server --path a --grpc_port 0", "--grpc_port", "kfserver"),
    ],
)
def test_a_flag_of_another_command_is_refused_as_such(command_line, flag, takers, capsys):
    assert run(command_line) == 2
    assert f"{flag} does not apply to this command, only to {takers}." in capsys.readouterr().err


def test_variables_and_keys_that_do_not_apply_are_accepted(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SEQSERVE_HTTP_PORT", "80")
    (tmp_path / "seqserve.toml").write_text("version = 1\nmax_connections = 3")
    assert run(f"seqserve predict hi --model {tmp_path} --resume") == 1
    assert "--resume needs --output" in capsys.readouterr().err  # which comes after the settings


def test_serve_takes_every_setting():
    assert {f"--{name}" for name in Settings.model_fields} <= set(PARSERS["seqserve serve"].flags())


@pytest.mark.parametrize("command", WITH_SETTINGS)
def test_help_has_the_usual_flags_first_and_the_rest_in_groups(command, capsys):
    groups = help_of(command, capsys)
    heading, usual = next(iter(groups.items()))
    assert heading == "usual flags"
    assert len(usual) <= 12
    assert {"--model", "--path"} & set(usual)
    assert "--threads" in groups["workers"]
    assert "options" not in groups  # argparse's heading for a flag that has no group


@pytest.mark.parametrize(
    ("command", "listed", "unlisted"),
    [
        ("seqserve serve", "--http_port --on_error --num_beams", "--input --parameters"),
        ("seqserve predict", "--input --details", "--http_port --api_key --on_error"),
        ("seqserve translate", "--to --glossary", "--target_language --text_format --host"),
        ("seqserve calibrate", "--output --choices", "--calibration --max_connections"),
        ("seqserve drill", "--stall_timeout", "--http_port --api_key"),
        ("seqserve-genienlp kfserver", "--inference_name --http_port", "--stdin --port"),
        ("seqserve-genienlp server", "--stdin --port --host", "--http_port --playground"),
    ],
)
def test_help_lists_only_what_applies(command, listed, unlisted, capsys):
    shown = {flag for flags in help_of(command, capsys).values() for flag in flags}
    assert shown >= set(listed.split())
    assert shown.isdisjoint(unlisted.split())


@pytest.mark.parametrize(("command", "seconds"), [("serve", 60), ("predict", 86400)])
def test_help_shows_the_commands_own_default(command, seconds, capsys):
    run(f"seqserve {command} --help")
    assert f"in seconds. Default: {seconds} " in " ".join(capsys.readouterr().out.split())


def test_each_command_line_in_the_docs_has_only_flags_of_its_command():
    text = "\n".join(page.read_text() for page in surface.USER_DOCS).replace("\\\n", " ")
    shown = set()
    for command in (*WITH_SETTINGS, "seqserve catalog build"):
        for arguments in re.findall(rf"{command} ([^`|\n]*)", text):
            for name in re.findall(r"(?<!\S)--([\w-]+)", arguments):
                shown.add(f"flag {command} --{name.replace('-', '_')}")
    assert len(shown) > 30
    assert shown - set(surface.flags()) == set()


@pytest.mark.parametrize(
    ("words", "settings"),
    [
        ("--catalog a --catalog_columns x", {"catalog": "a", "catalog_columns": "x"}),
        (
            "--catalog a --catalog b --catalog-columns y",
            {"catalog": ["a", "b"], "catalog_columns": ["", "y"]},
        ),
        ("--details --do_sample False", {"details": "true", "do_sample": "False"}),
        ("--model_dir a", {"model": "a"}),
    ],
)
def test_flags_become_settings(words, settings):
    assert cli.settings_flags(build_parser().parse_args(["serve", *words.split()])) == settings


@pytest.mark.parametrize(
    ("words", "parameters"),
    [
        ("hi --num_beams 4 --max-new-tokens 3", {"num_beams": 4, "max_new_tokens": 3}),
        ("--do-sample hi --seed 5", {"do_sample": True, "seed": 5}),
        ("hi --answer-prefix 12 --stop e", {"answer_prefix": "12", "stop": ["e"]}),
        ('hi --banned ["a","e"] --do-sample=false', {"banned": ["a", "e"]}),
    ],
)
def test_parameters_are_flags(server, bart, words, parameters, capsys):
    assert run(f"seqserve predict {words} --model {bart}") == 0
    assert capsys.readouterr().out == server.answer("hi", **parameters) + "\n"


def test_a_bad_parameter_is_named(capsys):
    assert run("seqserve predict hi --num-beams many") == 1
    assert "num_beams" in capsys.readouterr().err


def process_state():
    root = logging.getLogger()
    return {
        "signals": [signal.getsignal(number) for number in signal.Signals],
        "logging": (list(root.handlers), root.level, logging.getLogger("seqserve").level),
        "variables": dict(os.environ),
        "collects garbage": gc.isenabled(),
        "hides pyarrow": sys.modules.get("pyarrow", sys) is None,
    }


@pytest.mark.parametrize(
    ("command_line", "exit_code"),
    [
        ("seqserve --version", 0),
        ("seqserve serve --model ./nowhere --http_port 0 --enable_grpc false", 1),
        ("seqserve predict hi --model ./nowhere", 1),
        ("seqserve translate nowhere.md --to de", 1),
        ("seqserve catalog build a.csv index", 0),
        ("seqserve-genienlp server --stdin", 1),
    ],
)
def test_a_command_leaves_its_callers_process_as_it_was(
    command_line, exit_code, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TOKENIZERS_PARALLELISM", raising=False)
    (tmp_path / "a.csv").write_text("id,title\n1,Lisbon\n")
    before = process_state()
    assert run(command_line) == exit_code
    assert process_state() == before
