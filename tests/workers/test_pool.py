"""The supervisor, with real processes and no model."""

import asyncio
import contextlib
import os
import signal
from collections import Counter
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from seqserve.contract.errors import StartError
from seqserve.contract.messages import Forked, Ready
from seqserve.workers.jobs import GuiltyInputError, NoWorkerError
from seqserve.workers.launcher import StageSpec
from seqserve.workers.pool import FAILED_STARTS_UNTIL_UNHEALTHY
from seqserve.workers.process import Process
from support.cgroups import cgroup
from support.pools import in_a_loop, pids, running, until

SPEC = StageSpec("generate", "support.stages:Obedient", {}, has_gpu_kernels=True)
MIB = 1 << 20


@in_a_loop
async def test_a_slow_job_that_makes_progress_is_left_alone():
    async with running(SPEC, stall_timeout=0.5) as (pool, record):
        await pool.jobs.submit({"work": 1.5})
        assert record.restarts == []


@in_a_loop
async def test_a_card_whose_first_worker_dies_gets_plain_ones_with_one_plan(caplog):
    async with running(SPEC, ["cuda:0"]) as (pool, _):
        await until(lambda: pids(pool, "standby"))
        assert await pool.jobs.submit({})
        assert [worker.report.cache_blocks for worker in pool.workers] == [101, 101]
        assert all("SIGABRT" in worker.report.fallback for worker in pool.workers)
        assert "on cuda:0 is slow. It runs on torch's operators" in caplog.text


@in_a_loop
async def test_a_stage_with_no_kernels_gets_no_second_try_on_a_card():
    with pytest.raises(StartError, match=r"worker on cuda:0.*SIGABRT"):
        async with running(replace(SPEC, has_gpu_kernels=False), ["cuda:0"]):
            pass


@in_a_loop
async def test_callers_are_refused_after_a_few_failed_starts_and_served_later(tmp_path, caplog):
    obstacle = tmp_path / "obstacle"
    async with running(replace(SPEC, config={"cannot_start": str(obstacle)})) as (pool, _):
        obstacle.touch()
        os.kill(pids(pool)[0], signal.SIGKILL)
        with pytest.raises(NoWorkerError):
            await pool.jobs.submit({})
        assert caplog.text.count("did not start") == FAILED_STARTS_UNTIL_UNHEALTHY
        obstacle.unlink()
        await until(lambda: pids(pool))
        assert await pool.jobs.submit({})


@in_a_loop
async def test_one_kill_blames_nobody_even_when_a_job_ran_alone(tmp_path):
    async with running(SPEC) as (pool, record):
        for attempt in range(3):  # the same input each time: a success clears its count
            job = pool.jobs.submit({"hold_first": str(tmp_path / "held")})
            await until((tmp_path / "held").exists)
            os.kill(pids(pool)[0], signal.SIGKILL)
            await job
            (tmp_path / "held").unlink()
            assert len(record.restarts) == attempt + 1
        assert pool.jobs.quarantined_count() == 0


@in_a_loop
async def test_a_stream_of_guilty_inputs_never_ends_the_pool():
    async with running(SPEC) as (pool, record):
        jobs = []
        for number in range(20):
            jobs += [pool.jobs.submit({"crash": number}), pool.jobs.submit({"name": number})]
            await asyncio.sleep(0.01)
        results = await asyncio.gather(*jobs, return_exceptions=True)
        assert [type(result) for result in results] == [GuiltyInputError, dict] * 20
        assert len(record.restarts) <= 4 * 20
        assert pool.is_healthy


@in_a_loop
async def test_the_search_for_a_guilty_input_outlives_its_caller():
    async with running(SPEC) as (pool, record):
        job = pool.jobs.submit({"crash": 1})
        await until(lambda: record.restarts)
        job.cancel()
        await until(pool.jobs.quarantined_count)


@in_a_loop
async def test_a_live_caller_goes_before_that_search():
    def orphan_is_running():
        holdings = [holding for worker in pool.workers for holding in pool.jobs.holdings(worker)]
        return any(has_ended for _caller, _request_id, has_ended in holdings)

    async with running(SPEC, stall_timeout=1) as (pool, record):
        job = pool.jobs.submit({"hang": 1})
        await until(lambda: record.restarts)
        job.cancel()
        await until(orphan_is_running)
        assert await pool.jobs.submit({})
        assert record.restarts == ["hang", "stuck"]  # and not a second wait for stall_timeout
        await until(pool.jobs.quarantined_count)
        assert len(pool.jobs) == 0


@in_a_loop
async def test_jobs_that_were_given_up_are_not_replayed():
    async with running(SPEC) as (pool, record):
        jobs = [pool.jobs.submit({"spin": number}) for number in range(1, 30)]
        for done in range(3):
            await until(lambda: any(pool.jobs.held_by(worker) for worker in pool.workers))
            os.kill(pids(pool)[0], signal.SIGSEGV)
            await until(lambda done=done: len(record.restarts) > done)
        for job in jobs:
            job.cancel()
        await until(lambda: len(pool.jobs) <= 1)  # the one that failed alone
        assert await pool.jobs.submit({})


@in_a_loop
async def test_a_worker_that_looks_busy_and_gets_nowhere_is_replaced():
    async with running(SPEC, stall_timeout=0.5) as (pool, record):
        spinning, innocent = pool.jobs.submit({"spin": 1}), pool.jobs.submit({})
        assert await innocent
        with pytest.raises(GuiltyInputError, match="hang"):
            await spinning
        assert set(record.restarts) == {"stuck"}


@in_a_loop
async def test_a_worker_that_will_not_drop_a_job_is_replaced(tmp_path):
    async with running(SPEC, stall_timeout=0.5) as (pool, record):
        job = pool.jobs.submit({"hold_first": str(tmp_path / "held")})
        await until((tmp_path / "held").exists)
        job.cancel()
        assert await pool.jobs.submit({})
        assert (record.restarts, len(pool.jobs)) == (["stuck"], 0)


@in_a_loop
async def test_a_callback_that_raises_costs_only_its_own_job():
    async with running(SPEC) as (pool, record):
        with pytest.raises(ZeroDivisionError):
            await pool.jobs.submit({"part": 1}, on_part=lambda _: 1 / 0)
        assert await pool.jobs.submit({})
        assert record.restarts == []


@in_a_loop
async def test_out_of_memory_shrinks_the_batch():
    async with running(SPEC) as (pool, record):
        results = await asyncio.gather(*(pool.jobs.submit({"fits": 8}) for _ in range(16)))
        assert {result["batch"] for result in results} == {8}
        with pytest.raises(GuiltyInputError, match="out_of_memory"):
            await pool.jobs.submit({"fits": 0})
        assert record.restarts == []


@in_a_loop
async def test_a_standby_takes_over_and_is_replaced():
    async with running(SPEC, standby=True) as (pool, _):
        await until(lambda: pids(pool, "standby"))
        (standby,) = pids(pool, "standby")
        os.kill(pids(pool)[0], signal.SIGKILL)
        assert (await pool.jobs.submit({}))["pid"] == standby
        await until(lambda: pids(pool, "standby"))


@in_a_loop
async def test_the_template_is_replaced_and_its_worker_lives_on():
    async with running(SPEC) as (pool, record):
        template = pool.launcher.template.pid
        os.kill(template, signal.SIGKILL)
        await until(lambda: pool.launcher.template and pool.launcher.template.pid != template)
        assert record.restarts == []
        os.kill(pids(pool)[0], signal.SIGKILL)
        assert await pool.jobs.submit({})


@in_a_loop
async def test_a_template_with_threads_is_never_forked():
    async with running(replace(SPEC, config={"threaded": True})) as (pool, _):
        assert pool.launcher.template is None
        os.kill(pids(pool)[0], signal.SIGKILL)
        assert await pool.jobs.submit({})


def resources():
    """Return this process's descriptors and children, and the machine's shared memory."""
    held = set()
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # the listing's own
            held.add(("descriptor", (descriptor.name, descriptor.readlink())))
    held |= {("shared memory", name) for name in os.listdir("/dev/shm")}
    return held | {("child", child.pid) for child in psutil.Process().children(recursive=True)}


@in_a_loop
async def test_a_hundred_restarts_leak_nothing():
    # What other tests left in this process may go at any moment, and is not the pool's.
    leftovers = resources()

    def footprint():
        counts = Counter(kind for kind, _ in resources() - leftovers)
        return counts, psutil.Process(pool.launcher.template.pid).num_fds()

    async with running(SPEC) as (pool, record):
        await pool.jobs.submit({})
        before = footprint()
        for _ in range(100):
            os.kill(pids(pool)[0], signal.SIGKILL)
            await pool.jobs.submit({})
        assert len(record.restarts) == 100
        assert before[0]["child"] == 2  # the template and its worker
        assert footprint() == before


@in_a_loop
async def test_a_worker_past_its_bound_finishes_its_job_and_retires():
    async with running(SPEC, max_worker_memory=20 * MIB) as (pool, record):
        (first,) = pids(pool)
        assert (await pool.jobs.submit({"keep": 40 * MIB, "work": 0.5}))["pid"] == first
        assert (await pool.jobs.submit({}))["pid"] != first
        assert record.restarts == ["retired"]


@in_a_loop
async def test_near_the_containers_limit_a_worker_is_killed_and_its_job_replayed(tmp_path):
    group = cgroup(tmp_path, {"pod/memory.max": 1000 * MIB, "pod/memory.stat": "anon 0"})
    async with running(SPEC, cgroup=group) as (pool, record):
        await pool.jobs.submit({"keep": 40 * MIB})
        job = pool.jobs.submit({"hold_first": str(tmp_path / "held")})
        await until((tmp_path / "held").exists)
        (tmp_path / "pod/memory.stat").write_text(f"anon {950 * MIB}")
        await job
        assert record.restarts == ["out_of_memory"]


@in_a_loop
async def test_a_worker_that_fails_everything_is_replaced_and_nobody_is_blamed():
    async with running(SPEC) as (pool, record):
        first = (await pool.jobs.submit({"spoil": True}))["pid"]
        results = await asyncio.gather(*(pool.jobs.submit({"name": name}) for name in range(8)))
        assert first not in {result["pid"] for result in results}
        assert (record.restarts, pool.jobs.quarantined_count()) == (["broken"], 0)


@in_a_loop
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
async def test_a_lone_job_is_not_blamed_for_what_is_done_to_its_workers(tmp_path, number):
    async with running(SPEC, stall_timeout=0.5) as (pool, record):
        job = pool.jobs.submit({"hold_first": str(tmp_path / "held")})
        for done in range(3):
            await until((tmp_path / "held").exists)
            if done < 2:
                (tmp_path / "held").unlink()
            os.kill(pids(pool)[0], number)
            await until(lambda done=done: len(record.restarts) > done)
        assert await job
        assert pool.jobs.quarantined_count() == 0


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("message", [Forked, Ready])
@in_a_loop
async def test_closing_just_as_a_new_worker_reports_ends_it(monkeypatch, message, turns):
    expect, has_reported = Process.expect, asyncio.Event()

    async def noticing(process, kind):
        received = await expect(process, kind)
        if kind is message:
            has_reported.set()
        return received

    async with running(SPEC) as (pool, _):
        monkeypatch.setattr(Process, "expect", noticing)
        os.kill(pids(pool)[0], signal.SIGKILL)
        await has_reported.wait()
        for _ in range(turns):
            await asyncio.sleep(0)
        async with asyncio.timeout(60):
            await pool.close()
        assert pool.workers == []
