"""The worker pools on the device, with no server. Each test prints its figures."""

import asyncio
import os
import signal
import statistics
import time
from itertools import pairwise

import pytest
import torch

from seqserve.contract import fault_triggers
from seqserve.contract.annotation import AnnotateJob
from seqserve.workers.jobs import GuiltyInputError
from seqserve.workers.launcher import StageSpec, with_faults
from support import engines, models
from support.pools import in_a_loop, pids, running, until
from support.targets import report

TEXTS = [" ".join(models.WORDS[n : 2 * n + 3]) + " chris pratt" for n in range(12)]
DECODINGS = [{}, {"num_beams": 3}, {"no_repeat_ngram_size": 2}, {"do_sample": True, "seed": 1}]
RECYCLES = 12


def generator_spec(folder, **config):
    return StageSpec(
        "generate",
        engines.FACTORY,
        engines.config(folder, devices=["cpu", "cuda:0"], **config),
        has_gpu_kernels=True,
    )


def spec_of(stage, folders):
    if stage == "generate":
        return generator_spec(folders["bart"])
    return StageSpec(
        stage, "seqserve.stages.annotate.ner:NerStage", {"folder": str(folders["tagger"])}
    )


def payload(stage, text, **decoding):
    if stage == "annotate":
        return AnnotateJob(text)
    ids = [0, *(10 + ord(char) % 40 for char in text), 2]
    return engines.payload(ids, {"max_new_tokens": 16} | decoding)


def workload(stage):
    return [payload(stage, text, **DECODINGS[n % len(DECODINGS)]) for n, text in enumerate(TEXTS)]


async def answers(pool, payloads):
    """Return what must not vary in each job's result: its outputs' tokens, or its mentions."""
    results = await asyncio.gather(*map(pool.jobs.submit, payloads))
    keys = ("tokens", "start", "end", "types")
    return [[[getattr(part, key, None) for key in keys] for part in result] for result in results]


@pytest.mark.parametrize("name", ["bart", "t5", "tagger"])
@in_a_loop
async def test_answers_equal_the_cpus(device, folders, name):
    spec = spec_of("annotate", folders) if name == "tagger" else generator_spec(folders[name])
    async with running(spec, threads=1 if device == "cpu" else 8) as (pool, _):
        on_cpu = [(await answers(pool, [job]))[0] for job in workload(spec.name)]
    async with running(spec, [device], standby=False) as (pool, _):
        on_device = await answers(pool, workload(spec.name))
    same = sum(a == b for a, b in zip(on_device, on_cpu, strict=True))
    print(f"\n{name} in float32 on {device}: {same} of {len(on_device)} answers equal the CPU's")
    assert on_device == on_cpu


@pytest.mark.parametrize("setup", ["transformers", "two devices"])
@in_a_loop
async def test_the_other_engine_and_a_group_agree(device, folders, setup):
    if setup == "two devices" and device != "cpu" and torch.cuda.device_count() < 2:
        pytest.skip("there is one GPU")
    if setup == "transformers":
        engine, group = "transformers", device
    else:
        engine, group = "native", "cpu+cpu" if device == "cpu" else "cuda:0+cuda:1"
    async with running(generator_spec(folders["t5"]), [device], standby=False) as (pool, _):
        expected = await answers(pool, workload("generate"))
    spec = StageSpec(
        "generate", engines.FACTORY, engines.config(folders["t5"], devices=[group], engine=engine)
    )
    async with running(spec, [group], standby=False) as (pool, _):
        assert await answers(pool, workload("generate")) == expected
        for pid in pool.workers[0].process.helpers:
            os.kill(pid, signal.SIGKILL)
            assert await answers(pool, workload("generate")) == expected
    print(f"\n{setup} on {group}: the native engine's answers on one")


@in_a_loop
async def test_an_assert_under_load_loses_nothing(device, folders, tmp_path):
    async def client(job, expected):
        while not record.restarts or len(ends) < served_before + 100:
            assert await answers(pool, [job]) == [expected]
            ends.append(time.monotonic())

    spec = with_faults(spec_of("generate", folders), tmp_path)
    async with running(spec, [device], standby=True) as (pool, record):
        jobs, ends, served_before = workload("generate"), [], 20
        expected = await answers(pool, jobs)
        await until(lambda: pids(pool, "standby"))
        clients = asyncio.gather(*map(client, jobs, expected))
        await until(lambda: len(ends) >= served_before or clients.done())
        fault_triggers.arm(tmp_path, "generate", "assert")
        await clients
    pause = max(later - earlier for earlier, later in pairwise(ends))
    report("longest seconds with no answer, across a device-side assert", pause, at_most=1)
    assert record.restarts == ["crash"]


@pytest.mark.parametrize("stage", ["annotate", "generate"])
@in_a_loop
async def test_a_device_side_assert_and_out_of_memory(device, folders, tmp_path, stage):
    spec = with_faults(spec_of(stage, folders), tmp_path)
    async with running(spec, [device], standby=True) as (pool, record):
        expected = await answers(pool, workload(stage))

        fault_triggers.arm(tmp_path, stage, "out_of_memory")
        assert await answers(pool, workload(stage)) == expected
        assert not (tmp_path / stage).exists()
        assert record.restarts == []

        await until(lambda: pids(pool, "standby"))
        fault_triggers.arm(tmp_path, stage, "assert")
        assert await answers(pool, workload(stage)) == expected
        assert record.restarts == ["crash"]
        print(f"\n{stage}: {pool.crashes[-1]['cause']}; a standby took over")

        text, seed = fault_triggers.trigger(stage, "assert")
        guilty = pool.jobs.submit(payload(stage, text, seed=seed))
        assert await answers(pool, workload(stage)) == expected
        with pytest.raises(GuiltyInputError, match="crash"):
            await guilty
        print(f"{stage}: a guilty input cost {len(record.restarts) - 1} restarts")
        assert len(record.restarts) - 1 <= 4


@pytest.mark.parametrize("standby", [True, False])
@in_a_loop
async def test_recycling_is_quick_and_gives_memory_back(device, folders, standby):
    async def settle():
        assert await answers(pool, workload("generate")) == expected
        await until(lambda: not standby or pids(pool, "standby"))

    async def memory():
        if device == "cpu":
            return sum(worker.memory()[0] for worker in pool.workers)
        await asyncio.sleep(2)  # the driver frees a dead process's memory a little later
        free, total = torch.cuda.mem_get_info(device)
        return total - free

    async with running(generator_spec(folders["bart"]), [device], standby) as (pool, record):
        expected = await answers(pool, workload("generate"))
        await settle()
        before = await memory()
        waits = []
        for _ in range(RECYCLES if standby else 3):
            began = asyncio.get_running_loop().time()
            os.kill(pids(pool)[0], signal.SIGKILL)
            await pool.jobs.submit(payload("generate", "hello", max_new_tokens=1))
            waits.append(asyncio.get_running_loop().time() - began)
            await settle()
        after = await memory()
    print(
        f"\nstandby {standby}: from kill -9 to the next answer, median "
        f"{statistics.median(waits):.3f} s and worst {max(waits):.3f} s; memory on {device} "
        f"{before >> 20} MiB before {len(waits)} recycles and {after >> 20} MiB after"
    )
    assert len(record.restarts) == len(waits)
    assert after < before * 1.1
