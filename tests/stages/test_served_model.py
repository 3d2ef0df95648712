"""One server on an awkward model: wide caches, few tokens to choose from, an odd config."""

import json
import os
import re
import shutil
import signal
import time
from pathlib import Path

import psutil
import pytest

from support import models
from support.server import Server, error_of, eventually

WIDE = models.TINY_T5 | {"d_kv": 512, "num_heads": 8}  # a cached token takes 64 KiB
ALLOWED = 8  # tokens, the end among them
GREEDY = {"do_sample": False, "num_beams": 1}
ENDLESS = 20_000
MIB = 1 << 20


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = models.t5(tmp_path_factory.mktemp("wide"), WIDE)
    config = json.loads((folder / "generation_config.json").read_text())
    config |= {"do_sample": True, "num_beams": 2, "num_beam_groups": 2}
    config |= {"suppress_tokens": list(range(ALLOWED, len(models.t5_tokenizer())))}
    (folder / "generation_config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(scope="module")
def served(folder):
    limits = {"max_queue": 8, "max_batch_tokens": 256, "max_output_tokens": ENDLESS}
    with Server(model=folder, request_timeout=600, **limits) as running:
        yield running


def test_what_its_config_asks_for_and_will_not_get_is_warned_of(served):
    assert "asks for beam sampling" in served.log
    assert "sets num_beam_groups, which is ignored" in served.log


def test_status_has_the_limit_in_force(served):
    assert served.status()["limits"]["max_instances"] == 8
    error_of(served.post(*["hello"] * 9), 413, "request_too_large")


@pytest.mark.parametrize(
    "way", [GREEDY, {"do_sample": True}, {"num_beams": 2}], ids=["greedy", "sample", "beams"]
)
def test_banning_every_token_is_an_error_and_nobodys_fault(served, way):
    reply = served.post("hello", no_repeat_ngram_size=1, min_new_tokens=2 * ALLOWED, **way)
    assert "every token is banned" in error_of(reply, 422, "invalid_request")["error"]
    assert served.metric("replayed_total") == served.metric("quarantined_inputs") == 0


def test_the_cache_shrinks_back_after_a_job_that_is_larger_than_it(served):
    def memory(name):
        status = Path(f"/proc/{served.pid('generate')}/status").read_text()
        return int(re.search(rf"{name}:\s+(\d+) kB", status)[1]) << 10

    before = memory("VmRSS")
    served.predict("a b " * 120, do_sample=True, num_return_sequences=16, min_new_tokens=100)
    assert memory("VmHWM") - before > 100 * MIB
    served.predict("hello", **GREEDY)
    eventually(lambda: memory("VmRSS") - before < 80 * MIB, "the memory to come back")


def test_the_worker_stops_when_the_caller_leaves(served):
    worker = psutil.Process(served.pid("generate"))

    def rests():
        before = worker.cpu_times()
        time.sleep(0.2)
        return worker.cpu_times() == before and worker.status() == psutil.STATUS_SLEEPING

    body = {"inputs": "hello", "parameters": {"min_new_tokens": ENDLESS}}  # an hour's work
    with served.http.stream("POST", "/generate_stream", json=body) as reply:
        events = reply.iter_lines()
        assert next(events).startswith("data:")
        assert not rests()
    eventually(rests, "the worker to rest")
    assert served.pid("generate") == worker.pid


def test_a_checkpoint_copied_over_the_served_one_changes_no_answer(served, folder, tmp_path):
    def predictions():
        found = served.predict("hello", "the good earth", min_new_tokens=8, **GREEDY)
        return [one[key] for one in found for key in ("answer", "logprob")]

    before = pytest.approx(predictions(), abs=1e-3)
    model, tokenizer = models.load(folder)
    for weight in model.parameters():
        weight.data = -2 * weight.data
    model.generation_config = type(model.generation_config)()
    other = models.save(tmp_path, model, tokenizer)
    shutil.copyfile(other / "model.safetensors", folder / "model.safetensors")  # in place
    assert predictions() == before

    os.kill(old := served.pid("generate"), signal.SIGKILL)
    eventually(lambda: served.pid("generate") != old)
    assert predictions() == before

    (template,) = [p for p in served.descendants() if p.pid != served.pid("generate")]
    template.kill()
    served.logged("the model's files or the devices have changed")
    assert predictions() == before
