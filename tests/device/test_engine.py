"""The native engine beside plain transformers, on the device. Speed is printed, not asserted."""

import asyncio
import json
import time
from dataclasses import replace

import pytest
import safetensors.torch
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
        f"at 1 client ({rates[1] / rates[0]:.1f}x; the target is 5x) and {rates[2]:.1f} "
        f"at {len(INPUTS)} ({rates[2] / rates[0]:.1f}x; the target is 20x)"
    )


def test_graphs_are_in_use(device, folders):
    """A CPU has the fixed shapes, and nothing to capture them."""
    engine = engines.stage(folders["t5"], devices=[device], kernels="off", fixed_shapes=True).start(
        device, lambda: None
    )
    engines.tokens(engine, [(ids, TOKENS | {"num_beams": 2}) for ids in INPUTS[:4]])
    graphs = engine.decoder.passes.graphs
    print(f"\n{len(graphs)} shapes of step on {device}; captured: {graphs.captures}")
    assert len(graphs) > 1
    assert graphs.captures == (device != "cpu")


def adapter(base, folder):
    width, name = (
        json.loads((base / "config.json").read_text())["d_model"],
        "decoder.layers.0.self_attn.q_proj",
    )
    shapes = {"A": (2, width), "B": (width, 2)}
    tensors = {
        f"base_model.model.model.{name}.lora_{n}.weight": torch.rand(s) / 9
        for n, s in shapes.items()
    }
    safetensors.torch.save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    return str(folder)


def test_a_step_waits_for_the_device_at_most_twice(device, folders, tmp_path):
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

    stage = engines.stage(
        folders["bart"],
        devices=[device],
        kernels="off",
        fixed_shapes=True,
        adapters={"a": adapter(folders["bart"], tmp_path)},
    )
    engine = stage.start(device, lambda: None)
    ways = [{}, {"num_beams": 4, "no_repeat_ngram_size": 3}, {"repetition_penalty": 1.3}]
    ways += [{"do_sample": True, "seed": 1, "top_p": 0.9}, {"banned": ["the"]}]
    for job, ids in enumerate(INPUTS):
        payload = engines.payload(ids, TOKENS | ways[job % 5])
        engine.add(Run(job, replace(payload, adapter="a" if job % 3 == 0 else None)))
    counts = []
    for _ in range(12):
        with Waits() as waits:
            engine.step()
        counts.append(waits.count)
    print(f"\nreads from {device} in a step of {len(engine.batch)} mixed jobs: {max(counts)}")
    assert 1 <= max(counts) <= 2
