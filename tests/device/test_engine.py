"""The native engine beside plain transformers, on the device."""

import asyncio
import json
import time
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from torch.overrides import TorchFunctionMode

from seqserve.contract.messages import RunJob
from seqserve.workers.child import device as devices
from seqserve.workers.launcher import StageSpec
from support import engines, models
from support.pools import in_a_loop, pids, running, until
from support.targets import report

INPUTS = [[0, *(10 + n * i % 40 for i in range(10 + n % 9)), 2] for n in range(1, 33)]
FIXED_LENGTH = {"min_new_tokens": 36, "max_new_tokens": 36}


def pool_on(device, folder, standby=False, **config):
    config = engines.config(folder, **{"devices": [device], "engine": "native"} | config)
    return running(
        StageSpec("generate", engines.FACTORY, config, has_gpu_kernels=True), [device], standby
    )


def as_on_a_gpu(device):
    """Return config under which a CPU runs on torch's tensors too."""
    return {"devices": [device], "kernels": "off" if device == "cpu" else "auto"}


async def tokens(pool, ids, decoding):
    return [output.tokens for output in await pool.jobs.submit(engines.payload(ids, decoding))]


@pytest.mark.parametrize("name", ["bart", "t5"])
@in_a_loop
async def test_answers_equal_transformers(device, folders, name):
    model = models.load(folders[name])[0].to(device)
    varied = {"min_new_tokens": 15, "max_new_tokens": 16, "no_repeat_ngram_size": 1}
    decodings = [{"max_new_tokens": 16}, varied, varied | {"num_beams": 3}]
    jobs = [(ids, decoding) for ids in INPUTS[:6] for decoding in decodings]
    expected = [models.generated(model, ids, **decoding) for ids, decoding in jobs]
    # A pool is slow to import torch. On a CPU, one model is enough to test that path in a worker.
    config = as_on_a_gpu(device) if name == "bart" else {}
    async with pool_on(device, folders[name], **config) as (pool, _):
        alone = [await tokens(pool, *job) for job in jobs]
        together = await asyncio.gather(*(tokens(pool, *job) for job in jobs))
    same = sum(a == b for a, b in zip(alone + together, 2 * expected, strict=True))
    print(f"\n{name} in float32 on {device}: {same} of {2 * len(jobs)} equal transformers'")
    assert alone == together == expected


@pytest.mark.parametrize("name", ["bart", "t5"])
def test_bfloat16_is_as_near_to_float32_as_transformers_is(device, folders, name):
    """Compare the log probabilities of given answers, which depend on every layer and the input."""
    model = models.load(folders[name])[0].to(device)
    pairs = [(ids, answer[1:-1]) for ids, answer in zip(INPUTS[:8], INPUTS[8:16], strict=True)]

    @torch.no_grad()
    def by_transformers():
        token_logprobs = []
        for ids, answer in pairs:
            input_ids = torch.tensor([ids], device=device)
            # The engine adds the end token itself.
            labels = torch.tensor([[*answer, model.config.eos_token_id]], device=device)
            logprobs = model(input_ids=input_ids, labels=labels).logits.float().log_softmax(-1)
            token_logprobs += logprobs.gather(2, labels[..., None]).flatten().tolist()
        return torch.tensor(token_logprobs)

    def by_the_engine(dtype):
        jobs = [
            replace(engines.payload(ids, {}), answers=json.dumps([answer])) for ids, answer in pairs
        ]
        stage = engines.stage(folders[name], dtype=dtype, engine="native", **as_on_a_gpu(device))
        results = engines.run_payloads(stage.start(device, lambda: None), jobs)
        return torch.tensor([logprob for (output,) in results for logprob in output.logprobs])

    exact = by_transformers()
    model.bfloat16()
    float32_error = (by_the_engine("float32") - exact).abs().mean()
    bfloat16_error = (by_the_engine("bfloat16") - exact).abs().mean()
    transformers_error = (by_transformers() - exact).abs().mean()
    print(
        f"\n{name}: logprob error {float32_error:.1e} in float32, {bfloat16_error:.1e} in "
        f"bfloat16; transformers' {transformers_error:.1e}"
    )
    assert float32_error < 1e-3
    assert bfloat16_error < 2 * transformers_error


@in_a_loop
async def test_a_worker_and_its_standby_have_kernels_graphs_and_equal_caches(device, folders):
    config = {"dtype": "auto", "sizes_cache": True}
    async with pool_on(device, folders["bart"], standby=True, **config) as (pool, _):
        await until(lambda: pids(pool, "standby"))
        first, second = (worker.report for worker in pool.workers)
    print(f"\n{first}")
    assert (first.fallback, second.fallback) == ("", "")
    assert first.kernels == second.kernels == (None if device == "cpu" else "triton")
    assert first.cache_blocks == second.cache_blocks
    assert (first.cache_blocks > 1024) == (device != "cpu")


def test_no_graph_is_captured_once_it_is_ready(device, folders):
    if device == "cpu":
        pytest.skip("`make rehearse-gpu` has what a CPU can show of graphs")
    engine = engines.stage(folders["t5"], devices=[device]).start(device, lambda: None)
    assert devices.report.fallback == ""
    before = engine.decoder.runner.graphs.num_captures
    jobs = [
        (ids * n, FIXED_LENGTH | {"num_beams": 1 + n % 4}) for n, ids in enumerate(INPUTS[:20], 1)
    ]
    engines.tokens(engine, jobs, list(range(20)))
    after = engine.decoder.runner.graphs.num_captures
    report("graph captures after the worker is ready", after - before, at_most=0)
    assert after == before > 0


@in_a_loop
async def test_speed(device, folders, tmp_path):
    """At bart-large's size, and without drafts, which random weights would flatter."""
    if device == "cpu":
        folder, dtype = folders["bart"], torch.float32
    else:
        folder, dtype = models.bart(tmp_path, models.LARGE_BART, 50265, 0.03), torch.bfloat16
    model = models.load(folder)[0].to(device, dtype)

    async def plain():
        return [models.generated(model, ids, **FIXED_LENGTH) for ids in INPUTS[:4]]

    async def alone():
        return [await tokens(pool, ids, FIXED_LENGTH) for ids in INPUTS[:4]]

    async def together():
        return await asyncio.gather(*(tokens(pool, ids, FIXED_LENGTH) for ids in INPUTS))

    rates = []
    async with pool_on(device, folder, dtype="auto", drafts=False) as (pool, _):
        for run in (plain, alone, together):
            await run()  # CUDA loads its kernels
            began = time.perf_counter()
            outputs = await run()
            rates.append(len(outputs) / (time.perf_counter() - began))
            assert {len(output) for (output,) in outputs} == {36}
    print(
        "\nrequests/s: transformers {:.1f}; native {:.1f} at 1 client, {:.1f} at 32".format(*rates)
    )
    report("times transformers, at 1 client", rates[1] / rates[0], at_least=5)
    report("times transformers, at 32 clients", rates[2] / rates[0], at_least=20)


def save_adapter(base, folder):
    """Save a LoRA adapter for BART without PEFT, which `make gpu-check` does not need."""
    width = json.loads((base / "config.json").read_text())["d_model"]
    module = "base_model.model.model.decoder.layers.0.self_attn.q_proj"
    tensors = {
        f"{module}.lora_A.weight": torch.rand(2, width) / 9,
        f"{module}.lora_B.weight": torch.rand(width, 2) / 9,
    }
    safetensors.torch.save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    return str(folder)


class WaitCounter(TorchFunctionMode):
    """Counts the reads of a tensor that would wait for a GPU. A copy on the host reads freely."""

    READS = ("cpu", "item", "tolist", "numpy", "__bool__", "__int__", "__float__", "nonzero")
    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        is_on_host = bool(args) and getattr(args[0], "is_on_host", False)
        if function.__name__ in self.READS and not is_on_host:
            self.count += 1
        result = function(*args, **kwargs or {})
        if (is_on_host or function.__name__ == "cpu") and isinstance(result, torch.Tensor):
            result.is_on_host = True
        return result


def test_a_step_waits_for_the_device_once(device, folders, tmp_path):
    adapters = {"a": save_adapter(folders["bart"], tmp_path)}
    stage = engines.stage(folders["bart"], adapters=adapters, **as_on_a_gpu(device))
    engine = stage.start(device, lambda: None)
    decodings = [
        {},
        {"num_beams": 4, "no_repeat_ngram_size": 3},
        {"repetition_penalty": 1.3},
        {"do_sample": True, "seed": 1, "top_p": 0.9},
        {"banned": ["the"]},
    ]
    for job, ids in enumerate(INPUTS):
        payload = engines.payload(ids, FIXED_LENGTH | decodings[job % len(decodings)])
        engine.add(RunJob(job, replace(payload, adapter="a" if job % 3 == 0 else None)))
    counts = []
    for _ in range(12):
        with WaitCounter() as waits:
            engine.step()
        counts.append(waits.count)
    print(f"\nreads from {device} in a step of {len(engine.batch)} mixed jobs: {max(counts)}")
    assert max(counts) == 1
