"""The Triton kernels in its interpreter: against torch's operators, and inside whole models.

The interpreter's bfloat16 products are wrong, so these run in float32 and float16.
"""

from dataclasses import replace

import numpy as np
import pytest

from seqserve.contract.messages import Done, Run
from seqserve.stages.generate.native import graphs
from seqserve.stages.ops import torch_choose
from seqserve.stages.ops.base import Heads
from seqserve.stages.ops.choices import BANNED, Choices, Sampling, mask_without
from seqserve.stages.ops.triton import ops as triton_ops
from seqserve.stages.ops.triton.ops import TritonOps
from seqserve.stages.ops.triton.proof import Proof
from seqserve.workers.child import device
from support import engines, models, translators
from support.adapters import adapter

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
SMALL = {"d_model": 16, "layers": 1, "attention_heads": 2, "ffn_dim": 16}
INPUTS = [[0, 11, 12, 13, 2], [0, *range(10, 50), *range(10, 40), 2]]
SHORT = {"max_new_tokens": 4}


def start(folder, **config):
    return engines.start(folder, kernels="off", rehearses=True, **config)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return models.bart(tmp_path_factory.mktemp("small"), SMALL)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("heads", "size", "reach"), [(1, 5, 0), (3, 24, 7), (1, 128, 128)])
def test_attention_norms_and_the_cache_on_odd_shapes(dtype, heads, size, reach):
    proof, rng = Proof(TritonOps("cpu", dtype)), np.random.default_rng(size)
    queries = rng.integers(1, 35, 3)
    spans = np.stack([queries, queries + rng.integers(0, 70, 3)], axis=1, dtype=np.int32)
    proof.attention(Heads(heads, size, 1.0), reach, spans)
    proof.norm(heads * size + 1)
    proof.store(1030 + size)


@pytest.mark.parametrize("vocabulary", [33, 2048, 4999])
def test_choosing_agrees_with_torch(vocabulary):
    ops, rng, choices = TritonOps("cpu"), np.random.default_rng(vocabulary), Choices()
    logits = ops.array(3 * rng.standard_normal((4, vocabulary), np.float32))
    choices.count = 6
    for number in range(12):
        tokens = rng.choice(vocabulary, 20, replace=False).tolist()
        edits = {tokens[0]: BANNED} | dict.fromkeys(tokens[1:9], (0.5, 1.3, 0.7))
        ways = [Sampling(), Sampling(0.8, top_k=4), Sampling(1.3, 50, 0.8), Sampling(1, min_p=0.05)]
        mask = mask_without(tokens[9:], vocabulary) if number % 2 else None
        noise = int(rng.integers(2**63))
        choices.add(number % 4, None, edits, mask, number % 3, ways[number // 3], noise)
    choices.add(0, mask=mask_without(list(range(2, vocabulary)), vocabulary))
    choices.add(0, mask=mask_without(list(range(vocabulary)), vocabulary), scale=2)
    found, expected = ops.choose(logits, choices), torch_choose.choose(logits, choices)
    is_real = np.isfinite(expected.scores)
    assert found.best == expected.best
    assert (np.isfinite(found.scores) == is_real).all()
    assert (np.array(found.tokens) < vocabulary).all()
    for own, other in zip(found[:3], expected[:3], strict=True):
        assert np.array(own)[is_real] == pytest.approx(np.array(other)[is_real], abs=1e-3)


@pytest.mark.parametrize("name", ["t5", "bart", "marian"])
def test_a_model_gives_transformers_tokens(request, tmp_path, name):
    folder = translators.marian(tmp_path) if name == "marian" else request.getfixturevalue(name)
    model, engine = models.load(folder)[0], start(folder)
    jobs = [(INPUTS[1], SHORT), (INPUTS[0], SHORT | {"num_beams": 3}), (INPUTS[0], SHORT)]
    assert (device.report.kernels, device.report.fallback) == ("triton", "")
    assert engines.tokens(engine, jobs, [0, 0, 2]) == [
        models.generated(model, ids, **way) for ids, way in jobs
    ]


def test_adapters_drafts_and_a_larger_cache_keep_the_graphs(small, tmp_path):
    def answers(engine):
        for number, name in enumerate([None, "a", "b"]):
            job = engines.payload(INPUTS[0], {"min_new_tokens": 7, "max_new_tokens": 7})
            engine.add(Run(number, replace(job, adapter=name, prefix=(11, 12, 13))))
        found = {}
        while len(found) < 3:
            for done in (one for one in engine.step() if isinstance(one, Done)):
                found[done.job] = done.result[0].logprob
                engine.remove(done.job)
        return [found[number] for number in range(3)]

    wide = {"target_modules": "all-linear", "r": 3}
    adapters = {"a": adapter(small, tmp_path / "a"), "b": adapter(small, tmp_path / "b", **wide)}
    engine = start(small, adapters=adapters, max_batch_tokens=60)
    runner, plain = engine.decoder.runner, engines.start(small, adapters=adapters)
    usual, expected = runner.graphs, answers(plain)
    assert engines.tokens(engine, [(INPUTS[1], SHORT)]) == engines.tokens(
        plain, [(INPUTS[1], SHORT)]
    )
    assert (runner.graphs, runner.cache.layers is usual.layers) == (usual, True)
    assert answers(engine) == pytest.approx(expected, abs=1e-3)
    assert len(set(expected)) == 3


@pytest.mark.parametrize("fault", ["wrong", "compile", "capture"])
def test_a_worker_that_lacks_a_part_says_why_and_is_right(small, monkeypatch, fault):
    def launch(kernel, grid, *arguments, **options):
        if fault == "compile":
            raise RuntimeError("ptxas is missing")
        kernel[grid](*arguments, **options)
        if kernel.__name__ == "attend":
            arguments[2][-1, -1] += 0.1

    def capture(_):
        raise RuntimeError("out of memory in a capture")

    if fault == "capture":
        monkeypatch.setattr(graphs.Graphs, "prepare", capture)
    else:
        monkeypatch.setattr(triton_ops, "launch", launch)
    engine, jobs = start(small), [(INPUTS[0], SHORT)]
    said = {"wrong": "self-attention differs", "compile": "ptxas", "capture": "without CUDA graphs"}
    assert said[fault] in device.report.fallback
    assert device.report.kernels == ("triton" if fault == "capture" else None)
    assert engine.decoder.runner.graphs is None
    assert engines.tokens(engine, jobs) == engines.tokens(engines.start(small), jobs)
