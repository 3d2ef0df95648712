"""Faults in a real server, with real models."""

import os
import random
import re
import signal
import string

import httpx
import psutil
import pytest

from seqserve.commands.drill import command as drill_command
from seqserve.commands.drill.target import private_server
from seqserve.contract import fault_triggers
from seqserve.stages.ops.kernel_ops import MIN_SCREENED_VOCABULARY
from support import models
from support.server import Server, error_of, eventually, flags, run, run_main, together

STAGES = ["annotate", "generate"]
# Each call is a text and its parameters.
INNOCENT = [
    (f"chris pratt word {number}", {"min_new_tokens": 12} | decoding)
    for number in range(5)
    for decoding in ({}, {"num_beams": 2}, {"do_sample": True, "seed": number})
]


@pytest.fixture(scope="module")
def faulty(bart, tagger):
    settings = {"annotator": "ner", "annotator_model": tagger, "stall_timeout": 1.5}
    with Server(faulty=True, model=bart, **settings) as running:
        yield running


@pytest.fixture(scope="module")
def expected(faulty):
    return [faulty.answer(text, **parameters) for text, parameters in INNOCENT]


def test_the_drill(t5, tagger):
    settings = {"annotator": "ner", "annotator_model": tagger, "stall_timeout": 1.5}
    done = run("drill", *flags(model=t5, threads=1, **settings))
    assert done.returncode == 0, done.stdout + done.stderr
    rows = re.findall(r"(\d+) +(\d+) +(\d+) +[\d.]+ s$", done.stdout, re.MULTILINE)
    assert len(rows) == 37
    assert all(int(sent) > 0 and lost == changed == "0" for sent, lost, changed in rows)


def test_the_drills_server_takes_two_catalogs_and_keeps_to_itself(bart, tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text("id,title\nQ1,Nina Simone\n")
    (tmp_path / "b.csv").write_text("Code,Firm\nQ2,Acme Anvils\n")
    monkeypatch.setenv("SEQSERVE_LOG_FORMAT", "json")
    monkeypatch.setenv("SEQSERVE_STATE_DIR", str(tmp_path / "state"))
    settings = {"model": bart, "annotator": "catalog", "language_pairs": "en-de"}
    settings["catalog"] = [str(tmp_path / "a.csv"), str(tmp_path / "b.csv")]
    settings["catalog_columns"] = ["", "id=Code,title=Firm"]
    with private_server(settings) as server:
        (prediction,) = server.predict("Nina Simone and Acme Anvils").json()["predictions"]
        glossary = {"name": "g", "source_lang": "en", "target_lang": "de"}
        glossary |= {"entries": "a\tb", "entries_format": "tsv"}
        assert httpx.post(f"{server.url}/v2/glossaries", json=glossary).is_success
    assert [entity["id"] for entity in prediction["entities"]] == ["Q1", "Q2"]
    assert not (tmp_path / "state").exists()


def test_the_drill_fails_when_requests_are_lost(t5, monkeypatch):
    all_scenarios = drill_command.scenarios

    def only_sigstop(target):
        return [scenario for scenario in all_scenarios(target) if scenario.name == "SIGSTOP"]

    monkeypatch.setattr(drill_command, "scenarios", only_sigstop)
    done = run_main("drill", *flags(model=t5, threads=1, stall_timeout=3, request_timeout=2))
    assert done.returncode == 1
    assert re.search(r"SIGSTOP +\d+ +[1-9]", done.stdout), done.stdout + done.stderr


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize(
    ("fault", "reason", "cause"),
    [
        ("segfault", "crash", "SIGSEGV"),
        ("abort", "crash", "SIGABRT"),
        ("exit", "crash", "exit code 0"),
        ("assert", "crash", "broken CUDA context"),
        ("hang", "hang", "no progress"),
        ("spin", "stuck", "no headway"),
    ],
)
def test_the_log_and_status_name_the_fault(faulty, expected, stage, fault, reason, cause):
    logged = len(faulty.log)
    restarts = faulty.metric("worker_restarts_total", stage=stage, reason=reason)
    fault_triggers.arm(faulty.folder, stage, fault)

    assert together(lambda call: faulty.answer(call[0], **call[1]), INNOCENT) == expected

    crash = faulty.status()["crashes"][-1]
    assert (crash["stage"], crash["reason"]) == (stage, reason)
    assert cause in crash["cause"]
    assert cause in faulty.log[logged:]
    assert fault in ("exit", "spin") or "in _cause_fault" in faulty.log[logged:]
    assert faulty.metric("worker_restarts_total", stage=stage, reason=reason) == restarts + 1


@pytest.mark.parametrize(
    ("stage", "fault", "reason", "most_restarts"),
    [
        ("annotate", "segfault", "crash", 4),
        ("annotate", "exception", "exception", 0),
        ("generate", "assert", "crash", 4),
        ("generate", "hang", "hang", 4),
        ("generate", "exception", "exception", 0),
        ("generate", "nan", "not_a_number", 0),
        ("generate", "out_of_memory", "out_of_memory", 0),
    ],
)
def test_a_guilty_input_fails_alone(faulty, expected, stage, fault, reason, most_restarts):
    text, seed = fault_triggers.trigger(stage, fault)
    before = faulty.restarts()
    calls = [*INNOCENT[:7], (text, {"seed": seed}), *INNOCENT[7:]]

    replies = together(lambda call: faulty.post(call[0], **call[1]), calls)

    details = [{"instance": 0, "stage": stage, "reason": reason}]
    assert error_of(replies.pop(7), 422, "input_crashes_model")["details"] == details
    assert [reply.json()["predictions"][0]["answer"] for reply in replies] == expected
    restarts = faulty.restarts()
    assert restarts - before <= most_restarts
    replayed = faulty.metric("replayed_total")
    assert error_of(faulty.post(text, seed=seed), 422, "input_crashes_model")["details"] == details
    assert (faulty.restarts(), faulty.metric("replayed_total")) == (restarts, replayed)
    assert faulty.metric("quarantined_inputs") > 0


def test_nan_is_noticed_with_a_vocabulary_large_enough_for_a_screened_head(tmp_path):
    folder = models.bart(tmp_path, vocabulary=MIN_SCREENED_VOCABULARY)
    text, seed = fault_triggers.trigger("generate", "nan")
    with Server(faulty=True, model=folder) as server:
        refusal = error_of(server.post(text, seed=seed), 422, "input_crashes_model")
        assert refusal["details"][0]["reason"] == "not_a_number"
        assert server.predict(text)


def test_an_ordinary_server_has_no_faults_to_trigger(server):
    for stage in STAGES:
        text, seed = fault_triggers.trigger(stage, "segfault")
        assert server.post(text, seed=seed).status_code == 200


def test_a_new_worker_is_a_fork_that_shares_its_memory(faulty):
    old = faulty.pid("generate")
    os.kill(old, signal.SIGKILL)
    eventually(lambda: faulty.pid("generate") != old)
    memory = psutil.Process(faulty.pid("generate")).memory_full_info()
    assert memory.uss < memory.rss / 4


def test_memory_levels_off_under_unique_unspaced_strings(server):
    rng = random.Random(0)

    def rss_after(rounds):
        for _ in range(rounds):
            texts = ["".join(rng.choices(string.ascii_lowercase, k=200)) for _ in range(250)]
            server.post(*texts, "", max_new_tokens=1)  # refused, but only after it is tokenized
        return psutil.Process(server.process.pid).memory_info().rss

    warm = rss_after(10)
    assert rss_after(40) - warm < 5 << 20
