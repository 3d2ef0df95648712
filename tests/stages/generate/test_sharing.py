"""Callers share an engine's cache and its steps, whatever any of them asks for."""

import json
import random
import tracemalloc
from dataclasses import replace
from functools import cache

import pytest
import torch

from seqserve.constraints.banned import BannedPhrases
from seqserve.constraints.vocabulary import Vocabulary
from seqserve.contract.messages import Done, RunJob
from seqserve.stages.generate.scheduler.budget import CPU_BUDGET
from seqserve.stages.ops import torch_sampler
from seqserve.stages.ops.sampler import SamplerInput
from support import engines

SHORT_JOB = engines.payload([0, 10, 11, 2], {"min_new_tokens": 4, "max_new_tokens": 4})
LONG_OUTPUT = {"min_new_tokens": 200, "max_new_tokens": 200}
# Heavy jobs either generate, with these parameters, or score so many answers of such a length.
DECODINGS = {
    "long": LONG_OUTPUT,
    "beams": LONG_OUTPUT | {"num_beams": 16},
    "samples": LONG_OUTPUT | {"do_sample": True, "seed": 1, "num_return_sequences": 16},
    "banned": LONG_OUTPUT | {"banned": ["a b", "the"]},
}
ANSWER_SHAPES = {"choices": (2000, 4), "long choices": (40, 60), "target": (1, 400)}
KINDS = ["long", "beams", "samples", "choices", "long choices", "target", "banned"]


def random_ids(rng, length):
    return rng.choices(range(4, 250), k=length)


def heavy_job(rng, kind, input_tokens=240):
    job = engines.payload(random_ids(rng, input_tokens), DECODINGS.get(kind, {}))
    if kind not in ANSWER_SHAPES:
        return job
    count, length = ANSWER_SHAPES[kind]
    answers = {tuple(random_ids(rng, length)) for _ in range(count)}
    return replace(job, answers=json.dumps(sorted(answers)))


@cache
def flood_of(kind):
    rng = random.Random(0)
    return [heavy_job(rng, kind) for _ in range(60)]


def record_rows(engine, monkeypatch):
    """Return a list to which each pass of the decoder adds its number of rows."""
    real_decode, rows = engine.decoder.decode, []

    def decode(searches, *draft_network):
        rows.append(sum(search.rows for search in searches))
        return real_decode(searches, *draft_network)

    monkeypatch.setattr(engine.decoder, "decode", decode)
    return rows


def first_job_to_end(engine, max_steps):
    for _ in range(max_steps):
        if messages := engine.step():
            return messages[0].job
    return None


@pytest.mark.parametrize("caller", ["other", "bulk"])
@pytest.mark.parametrize(
    "config", [{}, {"max_batch_tokens": 2000}, {"engine": "transformers"}], ids=str
)
@pytest.mark.parametrize("kind", KINDS[:5])
def test_a_short_request_ends_within_a_few_steps(bart, monkeypatch, kind, config, caller):
    engine = engines.start(bart, drafts=False, **config)
    rows = record_rows(engine, monkeypatch)
    for job, payload in enumerate(flood_of(kind)):
        engine.add(RunJob(job, payload, lane=("bulk", 0)))
    for steps_before in (1, 25, 25):
        for _ in range(steps_before):
            for done in engine.step():
                engine.remove(done.job)
        engine.add(RunJob(99, SHORT_JOB, lane=(caller, 1)))
        assert first_job_to_end(engine, max_steps=12) == 99
        engine.remove(99)
    assert max(rows) <= CPU_BUDGET.rows + 96


def run_staggered(engine, payloads, cancelled=()):
    """Add a job every second step, and return the results by job.

    Each job in `cancelled` is removed 40 steps after it was added, if it has not ended by then.
    """
    results, unfinished = {}, set()
    for step in range(100_000):
        job = step // 2
        if step % 2 == 0 and job < len(payloads):
            engine.add(RunJob(job, payloads[job], lane=(f"caller {job % 3}", job % 2)))
            unfinished.add(job)
        messages = engine.step() if unfinished else []
        assert all(isinstance(message, Done) for message in messages)
        results |= {message.job: message.result for message in messages}
        overdue = {job for job in cancelled if step > 2 * job + 40}
        for job in unfinished & {*results, *overdue}:
            engine.remove(job)
            unfinished.remove(job)
        if not unfinished and step > 2 * len(payloads):
            return results
    pytest.fail("a job never ended")


@pytest.mark.parametrize(("seed", "num_blocks"), [(0, 300), (1, 3000), (2, 2500)])
def test_a_small_cache_changes_no_answer_and_never_overflows(bart, seed, num_blocks):
    rng = random.Random(seed)
    payloads = []
    for kind in rng.sample(KINDS, 5) * 2:
        job = heavy_job(rng, kind, input_tokens=rng.choice([5, 100, 900]))
        payloads.append(replace(job, decoding=replace(job.decoding, max_new_tokens=150)))
    payloads += [SHORT_JOB] * 9
    rng.shuffle(payloads)
    cancelled = rng.sample(range(len(payloads)), 3)
    expected = run_staggered(engines.start(bart, max_batch_tokens=200_000), payloads)
    engine = engines.start(bart, max_batch_tokens=num_blocks)

    results = run_staggered(engine, payloads, cancelled)

    assert results.keys() >= expected.keys() - set(cancelled)
    assert results == {job: expected[job] for job in results}
    if num_blocks != 300:  # in which large jobs run one at a time
        assert engine.take_stats().preempted
    assert engine.decoder.cache.num_free == engine.decoder.cache.num_blocks == num_blocks


def test_forced_tokens_share_their_rows_softmax(monkeypatch):
    real_log_softmax, shapes = torch.Tensor.log_softmax, []

    def log_softmax(x, dim):
        shapes.append(x.shape)
        return real_log_softmax(x, dim)

    monkeypatch.setattr(torch.Tensor, "log_softmax", log_softmax)
    logits, sampler_input = torch.randn(2, 500), SamplerInput()
    for token in range(256):
        sampler_input.add(1, forced_token=token)

    sampled = torch_sampler.sample(logits, sampler_input)

    assert shapes == [(2, 500)]
    expected = real_log_softmax(logits, 1)[1, :256].tolist()
    assert [logprobs[0] for logprobs in sampled.logprobs] == expected


def test_banned_phrases_take_memory_in_proportion(bart):
    facts, rng = engines.stage(bart).info, random.Random(0)
    vocabulary = Vocabulary(facts.token_bytes, facts.output_vocabulary)
    phrases = ["".join(rng.choices("abcdefg ", k=256)) for _ in range(1000)]
    tracemalloc.start()
    BannedPhrases(phrases, vocabulary).mask(
        [vocabulary.by_byte[ord(char)] for char in phrases[0][:-1]]
    )
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 4 * 256 * 1000
