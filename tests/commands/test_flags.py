"""A command line that guides."""

import pytest

from support.server import run


@pytest.mark.parametrize(
    ("words", "nearest"),
    [
        ("serve --port 80", "--http_port"),
        ("serve --modle x", "--model"),
        ("predict hi --num-beam=2", "--num_beams"),
        ("catalog build a b --encodng x", "--encoding"),
    ],
)
def test_a_wrong_flag_gets_the_nearest(words, nearest):
    done = run(*words.split())
    assert done.returncode == 2
    assert f"Did you mean {nearest}?" in done.stderr


@pytest.mark.parametrize(
    ("words", "parameters"),
    [
        ("hi --num_beams 4 --max-new-tokens 3", {"num_beams": 4, "max_new_tokens": 3}),
        ("--do-sample hi --seed 5", {"do_sample": True, "seed": 5}),
        ("hi --answer-prefix 12 --stop e", {"answer_prefix": "12", "stop": ["e"]}),
        ('hi --banned ["a","e"] --do-sample=false', {"banned": ["a", "e"]}),
    ],
)
def test_parameters_are_flags(server, bart, words, parameters):
    done = run("predict", *words.split(), "--model", bart)
    assert done.stdout == server.answer("hi", **parameters) + "\n", done.stderr


def test_a_bad_parameter_is_named():
    assert "num_beams" in run("predict", "hi", "--num-beams", "many").stderr
