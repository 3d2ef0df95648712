"""Callers share an engine's cache and its steps, whatever any of them asks for."""

import json
import random
import tracemalloc
from dataclasses import replace

import pytest
import torch

from seqserve.constraints.banned import Banned
from seqserve.constraints.vocabulary import Vocabulary
from seqserve.contract.messages import Done, Run
from seqserve.stages.generate.scheduler import CPU_BUDGET
from seqserve.stages.ops import torch_choose
from seqserve.stages.ops.choices import Choices
from support import engines

SHORT = engines.payload([0, 10, 11, 2], {"min_new_tokens": 4, "max_new_tokens": 4})
LONG = {"min_new_tokens": 200, "max_new_tokens": 200}


def ids(rng, length):
    return rng.choices(range(4, 250), k=length)


def tree(rng, count, length):
    return json.dumps(sorted({tuple(ids(rng, length)) for _ in range(count)}))


def heavy(rng, kind, length=240):
    decoding = {
        "long": LONG,
        "beams": LONG | {"num_beams": 16},
        "samples": LONG | {"do_sample": True, "seed": 1, "num_return_sequences": 16},
        "banned": LONG | {"banned": ["a b", "the"]},
    }
    answers = {"choices": (2000, 4), "long choices": (40, 60), "target": (1, 400)}
    job = engines.payload(ids(rng, length), decoding.get(kind, {}))
    return replace(job, answers=tree(rng, *answers[kind])) if kind in answers else job


KINDS = ["long", "beams", "samples", "choices", "long choices", "target", "banned"]


def watched(engine, monkeypatch):
    """The rows of each pass of the decoder."""
    decode, rows = engine.decoder.decode, []

    def counting(searches, *more):
        rows.append(sum(search.rows for search in searches))
        return decode(searches, *more)

    monkeypatch.setattr(engine.decoder, "decode", counting)
    return rows


@pytest.mark.parametrize("caller", ["other", "bulk"])
@pytest.mark.parametrize(
    "config", [{}, {"max_batch_tokens": 2000}, {"engine": "transformers"}], ids=str
)
@pytest.mark.parametrize("kind", KINDS[:5])
def test_a_short_request_ends_within_a_few_steps(bart, monkeypatch, kind, config, caller):
    rng, engine = random.Random(0), engines.start(bart, drafts=False, **config)
    rows = watched(engine, monkeypatch)
    for job in range(60):
        engine.add(Run(job, heavy(rng, kind), lane=("bulk", 0)))
    for wait in (1, 25, 25):
        for _ in range(wait):
            for done in engine.step():
                engine.remove(done.job)
        engine.add(Run(99, SHORT, lane=(caller, 1)))
        assert next((out.job for _ in range(12) for out in engine.step()), None) == 99
        engine.remove(99)
    assert max(rows) <= CPU_BUDGET.rows + 96


@pytest.mark.parametrize("seed", range(3))
def test_a_small_cache_changes_no_answer_and_never_overflows(bart, seed):
    rng = random.Random(seed)
    jobs = [heavy(rng, kind, rng.choice([5, 100, 900])) for kind in rng.sample(KINDS, 5) * 2]
    jobs = [replace(j, decoding=replace(j.decoding, max_new_tokens=150)) for j in jobs] + [
        SHORT
    ] * 9
    rng.shuffle(jobs)

    def results(engine, leaving):
        found, held = {}, set()
        for step in range(100_000):
            if step % 2 == 0 and (job := step // 2) < len(jobs):
                engine.add(Run(job, jobs[job], lane=(f"caller {job % 3}", job % 2)))
                held.add(job)
            outputs = engine.step() if held else []
            assert all(isinstance(output, Done) for output in outputs)
            found |= {output.job: output.result for output in outputs}
            for job in held & {*found, *(job for job in leaving if step > 2 * job + 40)}:
                engine.remove(job)
                held.remove(job)
            if not held and step > 2 * len(jobs):
                return found
        pytest.fail("a job never ended")

    expected = results(engines.start(bart, max_batch_tokens=200_000), ())
    engine = engines.start(bart, max_batch_tokens=(pages := [300, 3000, 2500][seed]))
    found = results(engine, leaving := rng.sample(range(len(jobs)), 3))
    assert found.keys() >= expected.keys() - {*leaving}
    assert found == {job: expected[job] for job in found}
    assert engine.take_tally().preempted or pages == 300  # in which large jobs run one at a time
    assert engine.decoder.cache.free == engine.decoder.cache.size == pages


def test_given_tokens_share_their_rows_softmax(monkeypatch):
    logits, choices, shapes = torch.randn(2, 500), Choices(), []
    log_softmax = torch.Tensor.log_softmax
    monkeypatch.setattr(
        torch.Tensor, "log_softmax", lambda x, dim: shapes.append(x.shape) or log_softmax(x, dim)
    )
    for token in range(256):
        choices.add(1, token)
    chosen = torch_choose.choose(logits, choices)
    assert shapes == [(2, 500)]
    assert [one[0] for one in chosen.logprobs] == log_softmax(logits, 1)[1, :256].tolist()


def test_banned_phrases_take_memory_in_proportion(bart):
    facts, rng = engines.stage(bart).info, random.Random(0)
    vocabulary = Vocabulary(facts.written, facts.output_vocabulary)
    phrases = ["".join(rng.choices("abcdefg ", k=256)) for _ in range(1000)]
    tracemalloc.start()
    Banned(phrases, vocabulary).mask([vocabulary.by_byte[ord(c)] for c in phrases[0][:-1]])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * 256 * 1000
