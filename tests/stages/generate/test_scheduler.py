"""The schedulers and the n-gram drafts, which have no tensors."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqserve.stages.generate.drafts import lookup
from seqserve.stages.generate.scheduler.budget import SPARE_DIVISOR, JobSize
from seqserve.stages.generate.scheduler.cohort import CohortScheduler
from seqserve.stages.generate.scheduler.continuous import (
    HEADROOM,
    MAX_DEFERRED_STEPS,
    STARVATION_STEPS,
    ContinuousScheduler,
)

CAPACITY = 1000
MAX_OUTPUT = 30  # within HEADROOM
any_size = st.builds(JobSize, st.integers(1, 4), st.integers(1, 1200), st.integers(1, MAX_OUTPUT))
small_size = st.builds(JobSize, st.just(1), st.integers(1, 20), st.integers(1, MAX_OUTPUT))
actions = st.sampled_from(["step", "cancel", "shrink"])
event_lists = st.lists(st.one_of(any_size, small_size, small_size, actions))


def continuous_scheduler(capacity):
    """Return one whose jobs hold only their inputs, since their outputs fit the headroom."""

    def blocks_needed(job):
        return (scheduler.waiting.get(job) or scheduler.running[job]).input_tokens

    scheduler = ContinuousScheduler(capacity, blocks_needed)
    return scheduler


class FakeEngine:
    """Drives a scheduler, and checks it at each step. A job takes a step for each output token."""

    def __init__(self, scheduler):
        self.scheduler = scheduler
        self.num_added = 0
        self.tokens_left = {}
        self.ended = []

    def add(self, size):
        job = self.num_added
        self.scheduler.add(job, size)
        self.num_added += 1
        return job

    def end(self, job):
        self.scheduler.remove(job)
        self.tokens_left.pop(job, None)
        self.ended.append(job)

    def step(self):
        running = self.scheduler.running
        for group in self.scheduler.admit():
            assert self.tokens_left.keys().isdisjoint(group)
            self.tokens_left |= {job: running[job].output_tokens for job in group}
        assert running.keys() == self.tokens_left.keys()
        *smaller, largest = sorted(size.tokens for size in running.values()) or [0]
        assert sum(smaller) + min(largest, CAPACITY - CAPACITY // SPARE_DIVISOR) <= CAPACITY
        for job in list(self.tokens_left):
            self.tokens_left[job] -= 1
            if not self.tokens_left[job]:
                self.end(job)
                self.scheduler.grow()


@pytest.mark.parametrize("new_scheduler", [CohortScheduler, continuous_scheduler])
@given(event_lists)
def test_every_job_ends_once_within_the_capacity(new_scheduler, events):
    scheduler = new_scheduler(CAPACITY)
    engine = FakeEngine(scheduler)
    for event in events:
        if isinstance(event, JobSize):
            engine.add(event)
        elif event == "step":
            engine.step()
        elif event == "cancel" and (jobs := [*scheduler.running, *scheduler.waiting]):
            engine.end(jobs[len(jobs) // 2])
        elif event == "shrink" and scheduler.running:
            scheduler.shrink()
    for _ in range(MAX_OUTPUT * engine.num_added):
        engine.step()
    assert sorted(engine.ended) == list(range(engine.num_added))
    assert not scheduler.running
    assert not scheduler.waiting


@given(any_size, st.lists(small_size, min_size=1, max_size=8))
def test_a_flood_of_small_jobs_starves_no_large_one(large, flood):
    engine = FakeEngine(continuous_scheduler(CAPACITY))
    for size in flood:
        engine.add(size)
    engine.step()
    large_job = engine.add(large)
    for _ in range(STARVATION_STEPS + 32):
        for size in flood:
            engine.add(size)
        engine.step()
        if large_job not in engine.scheduler.waiting:
            return
    pytest.fail("the large job never started")


def test_a_small_job_passes_one_that_must_wait():
    scheduler = continuous_scheduler(CAPACITY)
    for job, input_tokens in enumerate((600, 600, 10)):
        scheduler.add(job, JobSize(1, input_tokens, 10))
    assert scheduler.admit() == [[2], [0]]


def test_nothing_is_reserved_for_the_longest_output():
    scheduler = continuous_scheduler(CAPACITY)
    for job in range(20):
        scheduler.add(job, JobSize(sequences=4, input_tokens=10, output_tokens=511))
    (started,) = scheduler.admit()
    assert len(started) == CAPACITY // (10 + 4 * HEADROOM)
    assert scheduler.preempt_any() == started[-1]
    assert started[-1] in scheduler.waiting


def test_with_nothing_waiting_there_is_no_group_to_encode():
    assert CohortScheduler(100).admit() == []


def test_in_a_crowd_long_jobs_and_other_callers_have_every_step_and_none_starves():
    scheduler = ContinuousScheduler(10**6, blocks_needed=lambda job: 1)
    for job in range(41):
        caller = "crowd" if job else "alone"
        scheduler.add(job, JobSize(1, input_tokens=1 + job // 10, output_tokens=9), (caller, job))
    batches = []
    for _ in range(1 + 4 * (MAX_DEFERRED_STEPS + 1)):
        scheduler.admit()
        batches.append(scheduler.due())
        scheduler.charge(dict.fromkeys(batches[-1], 0))
    steps_by_job = [sum(job in batch for batch in batches) for job in range(41)]
    assert len(batches[0]) == 41
    assert steps_by_job[0] == steps_by_job[40] == len(batches)
    assert min(steps_by_job) == steps_by_job[1] == 5


def table_from(outputs):
    table = lookup.NgramTable(free_rows=24)
    for tokens in outputs:
        table.learn(list(tokens), input_ngrams={})
    return table


def test_drafts_shorten_under_load_and_stop_at_the_limit():
    rng = random.Random(0)
    table = table_from([n if rng.random() < 0.95 else 99 for n in range(40)] for _ in range(50))
    alone = table.draft([0, 1], {}, max_tokens=100, rows=1)
    crowded = table.draft([0, 1], {}, max_tokens=100, rows=64)
    assert alone == list(range(2, 2 + len(alone)))
    assert len(alone) > max(4, len(crowded))
    assert table.draft([0, 1], {}, max_tokens=2, rows=1) == [2, 3]


@pytest.mark.parametrize(("rows", "rows_with_drafts"), [(1, 16), (8, 96), (32, 96), (200, 200)])
def test_even_sure_drafts_keep_a_step_narrow(rows, rows_with_drafts):
    draft = table_from([range(40)] * 50).draft([0, 1], {}, max_tokens=100, rows=rows)
    assert rows * (1 + len(draft)) == rows_with_drafts


def test_drafts_stop_when_they_are_not_accepted():
    predictable = [range(40)] * 8
    unpredictable = [(0, 1, 2, n, 1, n + 1, 1, n + 2) for n in range(50, 950, 3)]
    table = table_from(predictable + unpredictable)
    assert table.draft([0, 1, 2], {}, max_tokens=100, rows=1) == []


def test_the_table_is_bounded(monkeypatch):
    monkeypatch.setattr(lookup, "MAX_CONTEXTS", 1000)
    assert 500 < len(table_from(range(n, n + 20) for n in range(0, 20_000, 20))) <= 1000
