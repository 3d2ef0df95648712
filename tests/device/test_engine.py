"""The native engine beside plain transformers, on the device. Speed is printed, not asserted."""

import asyncio
import time

import pytest
import torch
from torch.overrides import TorchFunctionMode

from seqserve.contract.messages import Run
from seqserve.workers.launcher import StageSpec
from support import engines, models
from support.pools import in_a_loop, running

INPUTS = [[0, *(10 + n * i % 40 for i in range(10 + n % 9)), 2] for n in range(1, 33)]
TOKENS = {"min_new_tokens": 36, "max_new_tokens": 36}


def pool_on(device, folder, **config):
    config = engines.config(folder, devices=[device], engine="native", **config)
    return running(StageSpec("generate", engines.FACTORY, config), [device], standby=False)


async def tokens(pool, ids, decoding):
    return [output.tokens for output in await pool.jobs.submit(engines.payload(ids, decoding))]


@pytest.mark.parametrize("name", ["bart", "t5"])
@in_a_loop
async def test_answers_equal_transformers(device, folders, name):
    model = models.load(folders[name])[0].to(device)
    ways = [{"max_new_tokens": 16}, {"max_new_tokens": 16, "num_beams": 3}]
    jobs = [(ids, way) for ids in INPUTS[:6] for way in ways]
    expected = [models.generated(model, ids, **way) for ids, way in jobs]
    async with pool_on(device, folders[name], kernels="off", fixed_shapes=True) as (pool, _):
        alone = [await tokens(pool, *job) for job in jobs]
        together = await asyncio.gather(*(tokens(pool, *job) for job in jobs))
    same = sum(a == b for a, b in zip(alone + together, 2 * expected, strict=True))
    print(f"\n{name} in float32 on {device}: {same} of {2 * len(jobs)} equal transformers'")
    assert alone == together == expected


@pytest.mark.parametrize("name", ["bart", "t5"])
@in_a_loop
async def test_speed(device, folders, name):
    """Without drafts: random weights repeat themselves, which would flatter them."""
    model = models.load(folders[name])[0].to(device)

    async def plain():
        return [models.generated(model, ids, **TOKENS) for ids in INPUTS[:4]]

    async def alone():
        return [await tokens(pool, ids, TOKENS) for ids in INPUTS[:4]]

    async def together():
        return await asyncio.gather(*(tokens(pool, ids, TOKENS) for ids in INPUTS))

    rates = []
    async with pool_on(device, folders[name], dtype="auto", drafts=False) as (pool, _):
        for way in (plain, alone, together):
            await way()  # kernels load and graphs are captured
            began = time.perf_counter()
            outputs = await way()
            rates.append(len(outputs) / (time.perf_counter() - began))
            assert {len(output) for (output,) in outputs} == {36}
    print(
        f"\n{name} on {device}, requests/s: transformers {rates[0]:.1f}; native {rates[1]:.1f} "
        f"at 1 client ({rates[1] / rates[0]:.1f}x) and {rates[2]:.1f} at {len(INPUTS)}"
    )


def test_a_step_waits_for_the_device_at_most_twice(device, folders):
    class Waits(TorchFunctionMode):
        count = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            reads = (
                "cpu",
                "item",
                "tolist",
                "numpy",
                "__bool__",
                "__int__",
                "__float__",
                "nonzero",
            )
            if function.__name__ in reads and not getattr(args[0], "is_on_host", False):
                self.count += 1
            found = function(*args, **kwargs or {})
            is_host = function.__name__ == "cpu" or (args and getattr(args[0], "is_on_host", False))
            if is_host and isinstance(found, torch.Tensor):
                found.is_on_host = True
            return found

    stage = engines.stage(folders["bart"], devices=[device], kernels="off")
    engine = stage.start(device, lambda: None)
    ways = [{}, {"num_beams": 4, "no_repeat_ngram_size": 3}, {"repetition_penalty": 1.3}]
    ways += [{"do_sample": True, "seed": 1, "top_p": 0.9}]
    for job, ids in enumerate(INPUTS):
        engine.add(Run(job, engines.payload(ids, TOKENS | ways[job % 4])))
    counts = []
    for _ in range(12):
        with Waits() as waits:
            engine.step()
        counts.append(waits.count)
    print(f"\nreads from {device} in a step of {len(engine.batch)} mixed jobs: {max(counts)}")
    assert 1 <= max(counts) <= 2
