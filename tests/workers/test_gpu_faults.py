"""What a GPU can do to a worker, with stand-ins for the card."""

import os
import signal
from types import SimpleNamespace

import pytest
import torch

from seqserve.contract.errors import StartError
from seqserve.workers.child import device
from seqserve.workers.jobs import AbandonedError
from seqserve.workers.launcher import StageSpec
from support.pools import in_a_loop, pids, running, until


def obedient(**config):
    return StageSpec("generate", "support.stages:Obedient", config)


@pytest.mark.parametrize(
    "error",
    [
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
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
async def test_no_input_is_blamed_for_a_neighbours_memory():
    async with running(obedient()) as (pool, _):
        with pytest.raises(AbandonedError):
            await pool.jobs.submit({"squeezed": True})
        assert pool.jobs.quarantined_count() == 0
