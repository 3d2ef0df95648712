"""The blame policy under random mixes of faults, with no processes.

Each history is a seeded run of events against a simulated pool. The simulation knows which inputs
are guilty, and checks the dispatcher's every ruling against that.
"""

import random
from collections import Counter

import pytest

from seqserve.workers import restart
from seqserve.workers.blame import LONE_KILLS_TO_ABANDON, Job
from seqserve.workers.dispatch import Dispatcher

JOBS_PER_WORKER = 4
WORKERS = (0, 1)  # a worker and its replacements have the same number
REASONS = ("crash", "hang", "exception")
HISTORIES = 1000
EVENTS_PER_HISTORY = 80


class SimulatedPool:
    """A worker fails whenever it steps with a guilty job, and fails everything during a spell.

    A spell starts and ends at any moment, but not while an innocent job that the last one failed
    is unanswered. No policy could tell a guilty input from one whose every try met a new spell.
    """

    def __init__(self, rng):
        self.rng = rng
        self.dispatcher = Dispatcher(JOBS_PER_WORKER, slot_of=lambda worker: worker)
        self.restart_policies = [restart.RestartPolicy() for _ in WORKERS]
        self.alive = set(WORKERS)
        self.jobs = []  # by id
        self.guilty = {}  # by id: how it makes a worker fail
        self.outcomes = {}  # by id
        self.under_spell = set()  # workers
        self.spell_reason = "exception"
        self.hit_by_spell = set()  # ids
        self.outside_faults = Counter()  # by id
        self.failures_caused = 0  # by guilty jobs
        self.searches = 0  # for guilty jobs. One that is cleared begins another.

    def run(self):
        """Play random events, and then let the workers recover and end every job."""
        events = [
            self.submit,
            self.dispatch,
            self.step_one_worker,
            self.start_one_worker,
            self.advance_one_worker,
            self.begin_spell,
            self.end_spell,
            self.kill_or_pause_from_outside,
            self.give_up,
        ]
        # Each history has its own mix, so that some go far with no kill or spell in the way.
        weights = [1, *self.rng.choices([0, 1, 1, 4], k=len(events) - 1)]
        for event in self.rng.choices(events, weights, k=EVENTS_PER_HISTORY):
            event()
            self.check_bounds()

        self.end_spell()
        for _ in range(10 * len(self.jobs)):
            if len(self.outcomes) == len(self.jobs):
                break
            for worker in WORKERS:
                self.advance(worker, can_start=True)
        self.check_bounds()
        assert len(self.outcomes) == len(self.jobs)
        assert "answered" not in {self.outcomes[job_id] for job_id in self.guilty}

    def check_bounds(self):
        first, second = (self.dispatcher.running(worker) for worker in WORKERS)
        assert max(len(first), len(second)) <= JOBS_PER_WORKER
        assert not set(first) & set(second)
        assert self.failures_caused <= 4 * self.searches

    # The events

    def submit(self):
        reason = self.rng.choice([None, None, None, None, *REASONS])
        lane = (self.rng.choice("ab"), self.rng.randrange(2))
        job = Job(len(self.jobs), key=f"{reason} {self.rng.randrange(6)}", lane=lane)
        self.jobs.append(job)
        if reason:
            self.guilty[job.id] = reason
            self.searches += 1
        self.dispatcher.submit(job)

    def dispatch(self):
        self.dispatcher.assign(sorted(self.alive))

    def step_one_worker(self):
        self.step(self.rng.choice(WORKERS))

    def start_one_worker(self):
        self.start(self.rng.choice(WORKERS), can_start=self.rng.random() < 0.5)

    def advance_one_worker(self):
        self.advance(self.rng.choice(WORKERS), can_start=self.rng.random() < 0.5)

    def begin_spell(self):
        if not self.under_spell and self.hit_by_spell <= self.outcomes.keys():
            self.under_spell = self.rng.choice([{0}, {1}, {0, 1}])
            self.spell_reason = self.rng.choice(["crash", "exception"])

    def end_spell(self):
        self.under_spell = set()

    def kill_or_pause_from_outside(self):
        worker = self.rng.choice(WORKERS)
        self.outside_faults.update(self.dispatcher.running(worker))
        self.die(worker, self.rng.choice(["crash", "hang"]), outside=True)

    def give_up(self):
        if self.jobs:
            job = self.rng.choice(self.jobs)
            if self.dispatcher.withdraw(job):
                self.end(job, "withdrawn")

    # What the workers do

    def advance(self, worker, can_start):
        """Play three events in one, so that a history gets far into a search."""
        self.start(worker, can_start)
        self.dispatch()
        self.step(worker)

    def start(self, worker, can_start):
        if worker in self.alive:
            return
        policy = self.restart_policies[worker]
        if can_start:
            policy.started()
            self.alive.add(worker)
            return
        self.enforce(self.dispatcher.cannot_start(worker))
        delay = policy.failed(may_give_up=not self.alive)
        if delay is None:
            assert not self.alive
            assert policy.failures >= restart.ATTEMPTS
        else:
            assert 0 < delay <= restart.LONGEST_DELAY

    def step(self, worker):
        held = self.dispatcher.running(worker)
        if not held:
            return
        if reasons := [self.guilty[job_id] for job_id in held if job_id in self.guilty]:
            self.failures_caused += 1
            self.fail(worker, reasons[0])
        elif worker in self.under_spell:
            self.hit_by_spell.update(job_id for job_id in held if job_id >= 0)
            self.fail(worker, self.spell_reason)
        else:
            is_control = held[0] < 0
            if not is_control:
                self.end(self.jobs[held[0]], "answered")
            self.enforce(self.dispatcher.finish(worker, held[0]))

    def fail(self, worker, reason):
        if reason != "exception":
            self.die(worker, reason)
            return
        ruling = self.dispatcher.fail(worker, self.dispatcher.running(worker), reason)
        self.enforce(ruling)
        if ruling.cleared:
            self.die(worker, "broken")

    def die(self, worker, reason, outside=False):
        self.alive.discard(worker)
        self.enforce(self.dispatcher.lose(worker, reason, outside))

    def enforce(self, ruling):
        for job in ruling.guilty:
            assert job.id in self.guilty
            self.end(job, "blamed")
        for job in ruling.abandoned:
            assert self.outside_faults[job.id] >= LONE_KILLS_TO_ABANDON
            self.end(job, "abandoned")
        self.searches += sum(job.id in self.guilty for job in ruling.cleared)

    def end(self, job, outcome):
        assert job.id not in self.outcomes
        self.outcomes[job.id] = outcome


def test_every_job_ends_once_and_only_guilty_inputs_are_blamed():
    outcomes = set()
    for seed in range(HISTORIES):
        pool = SimulatedPool(random.Random(seed))
        try:
            pool.run()
        except AssertionError as error:
            error.add_note(f"The history's seed is {seed}.")
            raise
        outcomes.update(pool.outcomes.values())
    assert outcomes >= {"answered", "blamed", "withdrawn"}


@pytest.mark.parametrize("reason", ["crash", "hang"])
def test_a_job_whose_workers_keep_being_killed_is_given_up_on_and_not_blamed(reason):
    dispatcher = Dispatcher(JOBS_PER_WORKER, slot_of=lambda worker: "slot")
    job = Job(0, "")
    dispatcher.submit(job)
    rulings = []
    for worker in range(LONE_KILLS_TO_ABANDON):
        assert dispatcher.assign([worker]) == {worker: [job]}
        rulings.append(dispatcher.lose(worker, reason, outside=True))
    *earlier, last = rulings
    assert not any(ruling.abandoned for ruling in earlier)
    assert last.abandoned == [job]
    assert not any(ruling.guilty for ruling in rulings)
