"""What a GPU can do to a worker, with stand-ins for the card."""

import os
import signal
from types import SimpleNamespace

import pytest
import torch
import transformers

from seqserve import Settings
from seqserve.contract.devices import CUDA_CONTEXT_BYTES
from seqserve.contract.errors import StartError
from seqserve.front.models.card_memory import estimate_card_bytes
from seqserve.workers import restart
from seqserve.workers.child import device
from seqserve.workers.jobs import AbandonedError, GuiltyInputError
from seqserve.workers.launcher import StageSpec
from support.pools import in_a_loop, pids, running, until


def obedient(**config):
    return StageSpec("generate", "support.stages:Obedient", config)


@pytest.mark.parametrize(
    "error",
    [
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError('NVML_SUCCESS == r INTERNAL ASSERT FAILED at "CUDACachingAllocator.cpp":995'),
    ],
)
def test_every_form_of_out_of_memory(error):
    assert device.is_out_of_memory(error)
    assert not device.is_out_of_memory(RuntimeError("CUDA error: device-side assert triggered"))


def test_an_old_card_and_an_old_driver(monkeypatch):
    def too_old(_):
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12040).")

    card = SimpleNamespace(
        set_device=lambda _: None,
        get_device_capability=lambda _: (7, 0),
        get_arch_list=lambda: ["sm_75", "sm_90a", "compute_120"],
    )
    monkeypatch.setattr(torch, "cuda", card)
    with pytest.raises(StartError, match=r"capability, 7\.0, is too old.*cuda126"):
        device.use("cuda:0")
    card.set_device = too_old
    with pytest.raises(StartError, match=r"driver is too old.*cuda126"):
        device.use("cuda:0")


@in_a_loop
async def test_it_goes_on_without_a_standby_that_does_not_fit(tmp_path, caplog):
    async with running(obedient(room_for_one=str(tmp_path / "lock")), standby=True) as (pool, _):
        await until(lambda: "without a standby" in caplog.text)
        for _ in range(2):
            os.kill(pids(pool)[0], signal.SIGKILL)
            assert await pool.jobs.submit({})
            await until(lambda: pids(pool))
        assert pool.is_healthy


@in_a_loop
async def test_a_lost_standby_is_counted_and_tried_until_it_starts(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(restart, "FIRST_DELAY", 0.001)
    obstacle = tmp_path / "obstacle"
    async with running(obedient(cannot_start=str(obstacle)), standby=True) as (pool, _):
        await until(lambda: pids(pool, "standby"))
        obstacle.touch()
        os.kill(pids(pool, "standby")[0], signal.SIGKILL)
        await until(lambda: caplog.text.count("without a standby") > restart.ATTEMPTS)
        assert pool.missing_standbys == 1
        obstacle.unlink()
        await until(lambda: pids(pool, "standby"))
        assert pool.missing_standbys == 0


@in_a_loop
async def test_no_input_is_blamed_for_a_neighbours_memory():
    async with running(obedient()) as (pool, _):
        with pytest.raises(AbandonedError):
            await pool.jobs.submit({"squeezed": 1 << 40})
        assert pool.jobs.quarantined_count() == 0


@in_a_loop
async def test_jobs_follow_the_cache_and_a_standby_with_no_room_is_not_started():
    spec = obedient(cache_blocks=1 << 16, has_room_for_standby=False)
    async with running(spec, devices=["cuda:0"], follows_cache=True) as (pool, _):
        assert await pool.jobs.submit({})
        assert pool.jobs.jobs_per_worker > 256
        assert len(pool.workers) == 1


@in_a_loop
async def test_a_siblings_memory_is_no_intruders():
    """So an input that does not fit beside the standby is at fault, and no worker is killed."""
    async with running(obedient(cache_blocks=100), devices=["cuda:0"]) as (pool, record):
        await until(lambda: all(worker.sibling_bytes for worker in pool.workers))
        with pytest.raises(GuiltyInputError):
            await pool.jobs.submit({"squeezed": CUDA_CONTEXT_BYTES})
        assert record.restarts == []


def test_the_estimate_for_a_card_has_its_type_the_cache_and_the_standby(tmp_path):
    transformers.BartConfig().save_pretrained(tmp_path)  # bart-large, in float32
    weights, cache = 1_625_000_000, 16384 * 3 * 12 * 1024 * 4
    on_a_t4, on_an_a10 = (
        estimate_card_bytes(weights, str(tmp_path), Settings(), has_bfloat16)
        for has_bfloat16 in (False, True)
    )
    assert on_a_t4 == 2 * (weights + cache + CUDA_CONTEXT_BYTES)
    assert on_an_a10 == weights + cache + 2 * CUDA_CONTEXT_BYTES
