"""The schedulers and the drafter, which have no tensors."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqserve.stages.generate.cohorts import CohortScheduler
from seqserve.stages.generate.drafts import lookup
from seqserve.stages.generate.scheduler import (
    HEADROOM,
    MAX_STEPS_LEFT_OUT,
    SPARE,
    STEPS_TO_BE_PASSED,
    ContinuousScheduler,
    Size,
)

BUDGET = 1000
sizes = st.builds(Size, st.integers(1, 4), st.integers(1, 1200), st.integers(1, 30))
small = st.builds(Size, st.just(1), st.integers(1, 20), st.integers(1, 30))
events = st.lists(st.one_of(sizes, small, small, st.sampled_from(["step", "cancel", "shrink"])))


def continuous(budget):
    """Every job holds its input alone, and no output here is longer than the headroom."""
    scheduler = ContinuousScheduler(
        budget, lambda job: (scheduler.waiting | scheduler.running)[job].input_tokens
    )
    return scheduler


class Steps:
    """Stands for the engine: a job takes a step for each token of its output."""

    def __init__(self, scheduler):
        self.scheduler = scheduler
        self.added = 0
        self.left = {}
        self.ended = []

    def add(self, size):
        self.scheduler.add(self.added, size)
        self.added += 1

    def end(self, job):
        self.scheduler.remove(job)
        self.left.pop(job, None)
        self.ended.append(job)

    def step(self):
        running = self.scheduler.running
        for group in self.scheduler.admit():
            assert self.left.keys().isdisjoint(group)
            self.left |= {job: running[job].output_tokens for job in group}
        assert running.keys() == self.left.keys()
        *others, largest = sorted(size.tokens for size in running.values()) or [0]
        assert sum(others) + min(largest, BUDGET - BUDGET // SPARE) <= BUDGET
        for job in list(self.left):
            self.left[job] -= 1
            if not self.left[job]:
                self.end(job)
                self.scheduler.grow()


@pytest.mark.parametrize("kind", [CohortScheduler, continuous])
@given(events)
def test_every_job_ends_once_within_the_budget(kind, events):
    steps = Steps(scheduler := kind(BUDGET))
    for event in events:
        if isinstance(event, Size):
            steps.add(event)
        elif event == "step":
            steps.step()
        elif event == "cancel" and (held := [*scheduler.running, *scheduler.waiting]):
            steps.end(held[len(held) // 2])
        elif event == "shrink" and scheduler.running:
            scheduler.shrink()
    for _ in range(30 * steps.added):
        steps.step()
    assert sorted(steps.ended) == list(range(steps.added))
    assert not scheduler.running
    assert not scheduler.waiting


@given(sizes, st.lists(small, min_size=1, max_size=8))
def test_a_flood_of_small_jobs_starves_no_large_one(large, flood):
    steps = Steps(scheduler := continuous(BUDGET))
    for size in flood:
        steps.add(size)
    steps.step()
    job = steps.added
    steps.add(large)
    for _ in range(STEPS_TO_BE_PASSED + 32):
        for size in flood:
            steps.add(size)
        steps.step()
    assert job not in scheduler.waiting


def test_a_small_job_passes_one_that_must_wait():
    scheduler = continuous(BUDGET)
    for job, tokens in enumerate((600, 600, 10)):
        scheduler.add(job, Size(1, tokens, 10))
    assert scheduler.admit() == [[2], [0]]


def test_nothing_is_reserved_for_the_longest_output():
    scheduler = continuous(BUDGET)
    for job in range(20):
        scheduler.add(job, Size(4, 10, 511))
    (started,) = scheduler.admit()
    assert len(started) == BUDGET // (10 + 4 * HEADROOM)
    assert scheduler.preempt() == started[-1]
    assert started[-1] in scheduler.waiting


def taught(outputs):
    drafter = lookup.Lookup(free_rows=24)
    for tokens in outputs:
        drafter.learn(list(tokens), {})
    return drafter


def test_drafts_shorten_under_load_and_stop_at_the_limit():
    rng = random.Random(0)
    drafter = taught([n if rng.random() < 0.95 else 99 for n in range(40)] for _ in range(50))
    alone, crowded = (drafter.draft([0, 1], {}, 100, rows) for rows in (1, 64))
    assert alone == list(range(2, 2 + len(alone)))
    assert len(alone) > max(4, len(crowded))
    assert drafter.draft([0, 1], {}, 2, 1) == [2, 3]


def test_even_sure_drafts_keep_a_step_narrow():
    drafter = taught([range(40)] * 50)
    widths = [rows * (1 + len(drafter.draft([0, 1], {}, 100, rows))) for rows in (1, 8, 32, 200)]
    assert widths == [16, 96, 96, 200]


def test_drafts_stop_when_they_are_not_accepted():
    drafter = taught(
        [range(40)] * 8 + [(0, 1, 2, n, 1, n + 1, 1, n + 2) for n in range(50, 950, 3)]
    )
    assert drafter.draft([0, 1, 2], {}, 100, 1) == []


def test_the_table_is_bounded(monkeypatch):
    monkeypatch.setattr(lookup, "MAX_CONTEXTS", 1000)
    assert 500 < len(taught(range(n, n + 20) for n in range(0, 20_000, 20))) <= 1000


def test_with_nothing_waiting_there_is_no_group_to_encode():
    assert CohortScheduler(100).admit() == []


def test_in_a_crowd_long_jobs_and_other_callers_have_every_step_and_none_starves():
    scheduler = ContinuousScheduler(10**6, lambda job: 1)
    for job in range(41):
        scheduler.add(job, Size(1, 1 + job // 10, 9), ("crowd" if job else "alone", job))
    steps = []
    for _ in range(1 + 4 * (MAX_STEPS_LEFT_OUT + 1)):
        scheduler.admit()
        steps.append(scheduler.due())
        scheduler.charge(dict.fromkeys(steps[-1], 0))
    counts = [sum(job in step for step in steps) for job in range(41)]
    assert len(steps[0]) == 41
    assert counts[0] == counts[40] == len(steps)
    assert min(counts) == counts[1] == 5
