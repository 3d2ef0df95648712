"""The Triton kernels in its interpreter: against torch's operators, and inside whole models.

The interpreter's bfloat16 products are wrong, so these run in float32 and float16.
"""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from seqserve.stages.generate.native import graphs, on_gpu
from seqserve.stages.generate.native.graphs import DecodeGraphs
from seqserve.stages.generate.stage import GenerateStage
from seqserve.stages.ops import torch_sampler
from seqserve.stages.ops.base import Heads
from seqserve.stages.ops.sampler import (
    BANNED,
    LOGITS,
    LOGPROBS,
    RENORMALISED,
    SamplerInput,
    SamplingParams,
    mask_without,
)
from seqserve.stages.ops.triton import ops as triton_ops
from seqserve.stages.ops.triton.ops import TritonOps
from seqserve.stages.ops.triton.self_test import KernelSelfTest
from seqserve.workers.child import device
from support import engines, models, translators
from support.adapters import adapter

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
SMALL_BART = {"d_model": 16, "layers": 1, "attention_heads": 2, "ffn_dim": 16}
SHORT_INPUT = [0, 11, 12, 13, 2]
LONG_INPUT = [0, *range(10, 50), *range(10, 40), 2]
FOUR_TOKENS = {"max_new_tokens": 4}


class RehearsalStage(GenerateStage):
    """Takes the CPU for a GPU, so that its engine runs the GPU's code in Triton's interpreter."""

    def _is_gpu(self, device):
        return True

    def _uses_gpu(self, source):
        return True


def start_as_on_a_gpu(folder, **changes):
    stage = RehearsalStage(engines.config(folder, **changes))
    prove_graphs = on_gpu.prove_graphs

    def prove_small_graphs(*arguments):  # the interpreter would take minutes over the others
        with mock.patch.object(graphs, "GRAPH_SIZES", graphs.GRAPH_SIZES[:2]):
            prove_graphs(*arguments)

    with (
        mock.patch.object(on_gpu, "plan_cache"),  # it asks CUDA how much memory is free
        mock.patch.object(on_gpu, "prove_graphs", prove_small_graphs),
    ):
        return stage.start("cpu", lambda: None)


@pytest.fixture(scope="module")
def small_bart(tmp_path_factory):
    return models.bart(tmp_path_factory.mktemp("small"), SMALL_BART)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("num_heads", "head_dim", "max_distance"), [(1, 5, 0), (3, 24, 7), (1, 128, 128)]
)
def test_attention_norms_and_the_cache_on_odd_shapes(dtype, num_heads, head_dim, max_distance):
    rng = np.random.default_rng(head_dim)
    queries = rng.integers(1, 35, 3)
    spans = np.stack([queries, queries + rng.integers(0, 70, 3)], axis=1, dtype=np.int32)
    self_test = KernelSelfTest(TritonOps("cpu", dtype))
    self_test.check_attention(Heads(num_heads, head_dim, 1.0), max_distance, spans)
    self_test.check_norm(num_heads * head_dim + 1)
    self_test.check_store_kv(1030 + head_dim)


@pytest.mark.parametrize("vocabulary", [33, 2048, 4999])
def test_the_sampler_agrees_with_torch(vocabulary):
    ops, rng = TritonOps("cpu"), np.random.default_rng(vocabulary)
    logits = ops.array(3 * rng.standard_normal((4, vocabulary), np.float32))
    samplings = [
        SamplingParams(),
        SamplingParams(0.8, top_k=4),
        SamplingParams(1.3, top_k=50, top_p=0.8),
        SamplingParams(1, min_p=0.05),
    ]
    choices = SamplerInput(top_count=6)
    for sampling in samplings:
        for score_kind in (LOGITS, LOGPROBS, RENORMALISED):
            tokens = rng.choice(vocabulary, 20, replace=False).tolist()
            choices.add(
                row=len(choices) % 4,
                edits={tokens[0]: BANNED} | dict.fromkeys(tokens[1:9], (0.5, 1.3, 0.7)),
                mask=mask_without(tokens[9:], vocabulary) if len(choices) % 2 else None,
                score_kind=score_kind,
                sampling=sampling,
                noise=int(rng.integers(2**63)),
            )
    choices.add(0, mask=mask_without(list(range(2, vocabulary)), vocabulary))
    choices.add(0, mask=mask_without(list(range(vocabulary)), vocabulary), score_kind=RENORMALISED)

    actual, expected = ops.sample(logits, choices), torch_sampler.sample(logits, choices)

    is_allowed = np.isfinite(expected.scores)
    assert actual.argmax == expected.argmax
    assert (np.isfinite(actual.scores) == is_allowed).all()
    assert (np.array(actual.tokens) < vocabulary).all()
    for field in ("tokens", "scores", "logprobs"):
        expected_values = np.array(getattr(expected, field))[is_allowed]
        actual_values = np.array(getattr(actual, field))[is_allowed]
        assert actual_values == pytest.approx(expected_values, abs=1e-3)


@pytest.mark.parametrize("name", ["t5", "bart", "marian"])
def test_a_model_gives_transformers_tokens(request, tmp_path, name):
    folder = translators.marian(tmp_path) if name == "marian" else request.getfixturevalue(name)
    model, _ = models.load(folder)
    jobs = [
        (LONG_INPUT, FOUR_TOKENS),
        (SHORT_INPUT, FOUR_TOKENS | {"num_beams": 3}),
        (SHORT_INPUT, FOUR_TOKENS),
    ]
    expected = [models.generated(model, ids, **decoding) for ids, decoding in jobs]

    engine = start_as_on_a_gpu(folder)

    assert (device.report.kernels, device.report.fallback) == ("triton", "")
    assert engine.decoder.is_asynchronous
    assert engines.tokens(engine, jobs, arrivals=[0, 0, 2]) == expected


def test_adapters_drafts_and_a_larger_cache_keep_the_graphs(small_bart, tmp_path):
    def logprob_by_adapter(engine):
        job = engines.payload(SHORT_INPUT, {"min_new_tokens": 7, "max_new_tokens": 7})
        jobs = [replace(job, adapter=name, prefix=(11, 12, 13)) for name in (None, "a", "b")]
        return [outputs[0].logprob for outputs in engines.run_payloads(engine, jobs)]

    adapters = {
        "a": adapter(small_bart, tmp_path / "a"),
        "b": adapter(small_bart, tmp_path / "b", target_modules="all-linear", r=3),
    }
    engine = start_as_on_a_gpu(small_bart, adapters=adapters, max_batch_tokens=60)
    cpu_engine = engines.start(small_bart, adapters=adapters)
    runner = engine.decoder.runner
    graphs = runner.graphs
    expected = logprob_by_adapter(cpu_engine)

    too_large_for_the_cache = [(LONG_INPUT, FOUR_TOKENS)]
    expected_tokens = engines.tokens(cpu_engine, too_large_for_the_cache)
    assert engines.tokens(engine, too_large_for_the_cache) == expected_tokens

    assert runner.graphs is graphs
    assert runner.cache.memory is graphs.memory
    assert logprob_by_adapter(engine) == pytest.approx(expected, abs=1e-3)
    assert len(set(expected)) == 3


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("wrong", "self-attention differs"),
        ("compile", "ptxas"),
        ("capture", "without CUDA graphs"),
        ("stale", "the graph of 1 rows differs"),
    ],
)
def test_a_worker_that_lacks_a_part_says_why_and_is_right(small_bart, monkeypatch, fault, reason):
    def faulty_launch(kernel, grid, *arguments, **options):
        if fault == "compile":
            raise RuntimeError("ptxas is missing")
        kernel[grid](*arguments, **options)
        if kernel.__name__ == "attend":
            _, _, out, *_ = arguments
            out[-1, -1] += 0.1

    def faulty_capture(_):
        raise RuntimeError("out of memory in a capture")

    if fault == "capture":
        monkeypatch.setattr(DecodeGraphs, "capture_all", faulty_capture)
    elif fault == "stale":  # a replay that reads no new inputs
        monkeypatch.setattr(DecodeGraphs, "_forward", lambda self, *_: self._logits.zero_())
    else:
        monkeypatch.setattr(triton_ops, "launch", faulty_launch)

    engine = start_as_on_a_gpu(small_bart)

    assert reason in device.report.fallback
    assert device.report.kernels == ("triton" if fault in ("capture", "stale") else None)
    assert engine.decoder.runner.graphs is None
    jobs = [(SHORT_INPUT, FOUR_TOKENS)]
    assert engines.tokens(engine, jobs) == engines.tokens(engines.start(small_bart), jobs)
