"""No request may stop the service. The workers, the cache and the deadlines are real."""

import asyncio
import contextlib
import os
import random
import signal
from collections import Counter

import psutil
import pytest

from seqserve.contract.errors import StartError
from seqserve.contract.messages import GeneratorStats
from seqserve.front.admission.forecast import Speed, Workload
from seqserve.front.service import Service
from seqserve.request.context import begin_call
from seqserve.request.errors import RequestError, RequestTooLargeError
from seqserve.settings import Settings
from support import models
from support.pools import in_a_loop, until
from support.server import Server, error_of, eventually


def text(rng, words):
    return " ".join(rng.choices(models.WORDS, k=words))


def large_request(rng):
    instances = [text(rng, rng.choice([3, 120, 1000])) for _ in range(rng.choice([1, 8, 64]))]
    long = {"min_new_tokens": rng.choice([20, 511]), "max_new_tokens": 512}
    kinds = [
        lambda: (instances, long | {"num_beams": 16}),
        lambda: (instances, long | {"do_sample": True, "num_return_sequences": 16}),
        lambda: (instances, {"choices": [text(rng, 4) for _ in range(10_000)]}),
        lambda: (instances, {"choices": [text(rng, 400) for _ in range(50)]}),
        lambda: ([{"text": source, "target": text(rng, 500)} for source in instances], {}),
        lambda: (instances, long | {"banned": [text(rng, 20) for _ in range(1000)]}),
        lambda: (["Hello there. " * 2000], {"split": "sentences"}),
    ]
    instances, parameters = rng.choice(kinds)()
    deadline = {"request_timeout": rng.choice([0.3, 1, 2])}
    return {"instances": instances, "parameters": parameters | deadline}


def kill_first_worker(pool):
    if pool.workers and pool.workers[0].pid:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pool.workers[0].pid, signal.SIGKILL)


@pytest.mark.parametrize(("seed", "pages"), [(0, 16384), (1, 3000), (2, 600)])
@in_a_loop
async def test_any_mix_of_legal_requests_ends_and_leaves_nothing(bart, caplog, seed, pages):
    rng, outcomes = random.Random(seed), Counter()

    async def call(name, body, patience):
        begin_call(name)
        try:
            async with asyncio.timeout(patience):
                await service.predict(body)
            outcomes["answered"] += 1
        except TimeoutError:
            outcomes["left"] += 1
        except RequestError as error:
            outcomes[error.code] += 1

    async with Service(Settings(model=bart, threads=1, max_batch_tokens=pages)) as service:
        pool, short = service.model.stages.generator, {"instances": ["hello there"]}
        expected = await service.predict(short)
        async with asyncio.TaskGroup() as group:
            for number in range(24):
                patience = rng.choice([0.1, 0.5, None])
                group.create_task(call(rng.choice("abc"), large_request(rng), patience))
                await asyncio.sleep(0.1)
                if number % 6 == 5:
                    kill_first_worker(pool)
                assert await service.predict(short) == expected
        await until(lambda: not len(pool.jobs))
        assert await service.predict(short) == expected
        status = service.status()

    assert outcomes.total() == 24
    ends = {"answered", "left", "deadline_exceeded", "request_too_large", "overloaded"}
    assert outcomes.keys() <= ends
    assert "dropped" not in caplog.text  # as after an exception, such as that of a full cache
    assert {crash["cause"] for crash in status["crashes"]} == {"SIGKILL"}
    assert (status["callers"], [worker["holds"] for worker in status["workers"]]) == ([], [[]])


def test_what_could_never_end_in_time_is_refused_with_the_reason(server):
    rng, slow = random.Random(0), {"min_new_tokens": 512, "max_new_tokens": 512, "num_beams": 16}
    reply = server.post(*(text(rng, 50) for _ in range(256)), request_timeout=3, **slow)
    error = error_of(reply, 413, "request_too_large")
    assert "Send it in parts" in error["error"]
    assert error["details"][0]["seconds"] > error["details"][0]["limit"] == 3
    eventually(lambda: not any(worker["holds"] for worker in server.status()["workers"]))
    assert server.metric("ownerless_jobs") == 0


def test_a_forecast_needs_recent_samples_and_allows_for_short_inputs():
    speed = Speed()
    long_ones_first = Workload(jobs=256, tokens=6000, begun_jobs=8, begun_tokens=4000, rows=20_000)
    all_alike = Workload(jobs=256, tokens=128_000, begun_jobs=8, begun_tokens=4000, rows=20_000)
    all_alike.check(speed, 1, 60, now=0)
    speed.record(GeneratorStats(row_seconds=[0.001, 0.5, 0.5, 0.5]), now=0)
    long_ones_first.check(speed, 1, 60, now=1)
    with pytest.raises(RequestTooLargeError, match="at least 640 s"):
        all_alike.check(speed, 1, 60, now=1)
    all_alike.check(speed, 8, 60, now=1)
    all_alike.check(speed, 1, 60, now=1000)


def test_status_shows_what_workers_hold(server):
    texts = [f"hello {number}" for number in range(40)]
    body = {"instances": texts, "parameters": {"min_new_tokens": 512, "num_beams": 4}}

    def holdings_of_decoding_workers():
        workers = [worker for worker in server.status()["workers"] if worker["cache_use"]]
        return [holding for worker in workers for holding in worker["holds"]]

    with server.unread(body):
        (held,) = eventually(holdings_of_decoding_workers)
    assert (held["caller"], held["jobs"], held["has_ended"]) == ("127.0.0.1", 40, False)


@in_a_loop
async def test_callers_wait_out_an_annotator_that_fails_for_a_second(bart, tmp_path, monkeypatch):
    async def call(number):
        await asyncio.sleep(0.15 * number)
        reply = await service.predict({"instances": [f"Ada {number}"]})
        return reply["predictions"][0]["entities"][0]["id"]

    failing = tmp_path / "failing"
    monkeypatch.setenv("FAIL_WITH", str(failing))
    settings = Settings(model=bart, threads=1, annotator="support.annotators:Capitals")
    async with Service(settings) as service:
        failing.touch()
        asyncio.get_running_loop().call_later(1, failing.unlink)
        assert await asyncio.gather(*map(call, range(10))) == ["ada"] * 10
        annotator = service.model.stages.annotator
        assert annotator.crashes
        assert annotator.jobs.quarantined_count() == 0


def test_reloads_leave_the_front_level(tmp_path):
    pieces = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *((c, -9.0) for c in "▁ahelo")]
    pieces += [(f"▁w{number * 7919}", -3.0) for number in range(30_000)]  # some 40 MiB in the front
    folder = models.t5(tmp_path, tokenizer=models.transformers.T5Tokenizer(pieces, extra_ids=0))
    with Server(model=folder) as server:
        sizes = []
        for done in range(1, 6):
            os.utime(folder / "config.json")
            server.process.send_signal(signal.SIGHUP)
            eventually(lambda done=done: server.log.count("Reloaded the model") == done)
            server.predict("hello")
            sizes.append(psutil.Process(server.process.pid).memory_info().rss >> 20)
    assert sizes[-1] < sizes[0] + 30


def test_a_parameters_default_gives_way_to_a_requests_own(server, bart):
    defaults = {"num_beams": 3, "max_length": 6, "details": True}
    with Server(model=bart, stop="zz", banned="a", **defaults) as with_defaults:
        expected = server.predict("hello", stop=["zz"], banned=["a"], **defaults)
        assert with_defaults.predict("hello") == expected
        assert with_defaults.status()["defaults"]["max_new_tokens"] == 5
        (sampled,) = with_defaults.predict(
            "hello", do_sample=True, max_new_tokens=9, min_new_tokens=9
        )
        assert sampled["usage"] == {"input_tokens": 3, "output_tokens": 9}
        assert with_defaults.answer("hello", choices=["a cat"]) == "a cat"
        assert with_defaults.answer("hello", regex="[bc]") in ("b", "c")


@in_a_loop
async def test_a_parameters_default_must_be_within_the_limits(bart):
    with pytest.raises(StartError, match="Bad setting: num_beams is 99; the limit is 16"):
        async with Service(Settings(model=bart, threads=1, num_beams=99)):
            pass
