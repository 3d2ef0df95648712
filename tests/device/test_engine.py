"""The native engine beside plain transformers, on the device."""

import asyncio
import json
import time
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from torch.overrides import TorchFunctionMode

from seqserve.contract.messages import Run
from seqserve.workers.child import device as devices
from seqserve.workers.launcher import StageSpec
from support import engines, models
from support.pools import in_a_loop, pids, running, until
from support.targets import report

INPUTS = [[0, *(10 + n * i % 40 for i in range(10 + n % 9)), 2] for n in range(1, 33)]
TOKENS = {"min_new_tokens": 36, "max_new_tokens": 36}


def pool_on(device, folder, standby=False, **config):
    config = engines.config(folder, **{"devices": [device], "engine": "native"} | config)
    return running(StageSpec("generate", engines.FACTORY, config), [device], standby)


def as_on_a_gpu(device):
    return {"devices": [device], "kernels": "off" if device == "cpu" else "auto"}


async def tokens(pool, ids, decoding):
    return [output.tokens for output in await pool.jobs.submit(engines.payload(ids, decoding))]


@pytest.mark.parametrize("name", ["bart", "t5"])
@in_a_loop
async def test_answers_equal_transformers(device, folders, name):
    model = models.load(folders[name])[0].to(device)
    varied = {"min_new_tokens": 15, "max_new_tokens": 16, "no_repeat_ngram_size": 1}
    ways = [{"max_new_tokens": 16}, varied, varied | {"num_beams": 3}]
    jobs = [(ids, way) for ids in INPUTS[:6] for way in ways]
    expected = [models.generated(model, ids, **way) for ids, way in jobs]
    async with pool_on(device, folders[name], **as_on_a_gpu(device)) as (pool, _):
        alone = [await tokens(pool, *job) for job in jobs]
        together = await asyncio.gather(*(tokens(pool, *job) for job in jobs))
    same = sum(a == b for a, b in zip(alone + together, 2 * expected, strict=True))
    print(f"\n{name} in float32 on {device}: {same} of {2 * len(jobs)} equal transformers'")
    assert alone == together == expected


@pytest.mark.parametrize("name", ["bart", "t5"])
@in_a_loop
async def test_bfloat16_is_as_near_to_float32_as_transformers_is(device, folders, name):
    """By the log probabilities of given answers, which depend on every layer and on the input."""
    model, pairs = (
        models.load(folders[name])[0].to(device),
        list(zip(INPUTS[:8], INPUTS[8:16], strict=True)),
    )

    @torch.no_grad()
    def theirs():
        found = []
        for ids, given in pairs:
            answer = [*given[:-1], model.config.eos_token_id]  # the engine adds the end
            ids, labels = (torch.tensor([own], device=device) for own in (ids, answer[1:]))
            logprobs = model(input_ids=ids, labels=labels).logits.float().log_softmax(-1)
            found += logprobs.gather(2, labels[..., None]).flatten().tolist()
        return torch.tensor(found)

    async def ours(dtype):
        async with pool_on(device, folders[name], dtype=dtype, **as_on_a_gpu(device)) as (pool, _):
            jobs = (
                replace(engines.payload(ids, {}), answers=json.dumps([own[1:-1]]))
                for ids, own in pairs
            )
            results = await asyncio.gather(*map(pool.jobs.submit, jobs))
        return torch.tensor([logprob for (output,) in results for logprob in output.logprobs])

    exact = theirs()
    model.bfloat16()
    errors = [
        (own - exact).abs().mean()
        for own in (await ours("float32"), await ours("bfloat16"), theirs())
    ]
    print(
        "\n{}: logprob error {:.1e} in float32, {:.1e} in bfloat16; transformers' {:.1e}".format(
            name, *errors
        )
    )
    assert errors[0] < 1e-3
    assert errors[1] < 2 * errors[2]


@in_a_loop
async def test_a_worker_and_its_standby_have_kernels_graphs_and_equal_caches(device, folders):
    config = {"dtype": "auto", "sizes_cache": True}
    async with pool_on(device, folders["bart"], standby=True, **config) as (pool, _):
        await until(lambda: pids(pool, "standby"))
        first, second = (worker.report for worker in pool.workers)
    print(f"\n{first}")
    assert (first.fallback, second.fallback) == ("", "")
    assert first.kernels == second.kernels == (None if device == "cpu" else "triton")
    assert first.pages == second.pages
    assert (first.pages > 1024) == (device != "cpu")


def test_no_graph_is_captured_once_it_is_ready(device, folders):
    if device == "cpu":
        pytest.skip("`make rehearse-gpu` has what a CPU can show of graphs")
    engine = engines.stage(folders["t5"], devices=[device]).start(device, lambda: None)
    assert devices.report.fallback == ""
    before = engine.decoder.runner.graphs.captures
    jobs = [(ids * n, TOKENS | {"num_beams": 1 + n % 4}) for n, ids in enumerate(INPUTS[:20], 1)]
    engines.tokens(engine, jobs, list(range(20)))
    report(
        "graph captures after the worker is ready",
        engine.decoder.runner.graphs.captures - before,
        at_most=0,
    )
    assert engine.decoder.runner.graphs.captures == before > 0


@in_a_loop
async def test_speed(device, folders, tmp_path):
    """At bart-large's size, and without drafts, which random weights would flatter."""
    folder = (
        folders["bart"]
        if device == "cpu"
        else models.bart(tmp_path, models.LARGE_BART, 50265, 0.03)
    )
    model = models.load(folder)[0].to(device, torch.float32 if device == "cpu" else torch.bfloat16)

    async def plain():
        return [models.generated(model, ids, **TOKENS) for ids in INPUTS[:4]]

    async def alone():
        return [await tokens(pool, ids, TOKENS) for ids in INPUTS[:4]]

    async def together():
        return await asyncio.gather(*(tokens(pool, ids, TOKENS) for ids in INPUTS))

    rates = []
    async with pool_on(device, folder, dtype="auto", drafts=False) as (pool, _):
        for way in (plain, alone, together):
            await way()  # CUDA loads its kernels
            began = time.perf_counter()
            outputs = await way()
            rates.append(len(outputs) / (time.perf_counter() - began))
            assert {len(output) for (output,) in outputs} == {36}
    print(
        "\nrequests/s: transformers {:.1f}; native {:.1f} at 1 client, {:.1f} at 32".format(*rates)
    )
    report("times transformers, at 1 client", rates[1] / rates[0], at_least=5)
    report("times transformers, at 32 clients", rates[2] / rates[0], at_least=20)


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


def test_a_step_waits_for_the_device_once(device, folders, tmp_path):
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
        **as_on_a_gpu(device),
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
    assert max(counts) == 1
