"""The blame policy under every mix of faults, with no processes. The examples are seeded."""

from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from seqserve.workers import restart
from seqserve.workers.dispatch import KILLS_TO_ABANDON, Dispatcher, Job

CAPACITY = 4
SLOTS = (0, 1)
WORKERS = st.sampled_from(SLOTS)
GUILTY = {"crash": "crash", "hang": "hang", "raise": "exception"}


class Pool(RuleBasedStateMachine):
    """A worker fails whenever it steps with a guilty job, and on everything during a spell.

    A spell starts and ends at any moment, but not while an innocent job that the last one failed
    is unanswered. No policy could tell a guilty input from one whose every try met a new spell.
    """

    def __init__(self):
        super().__init__()
        self.dispatcher = Dispatcher(CAPACITY, lambda worker: worker)
        self.restarts = [restart.RestartPolicy() for _ in SLOTS]
        self.alive = set(SLOTS)
        self.jobs = []
        self.guilty = {}
        self.ended = {}
        self.flaky = set()
        self.spell_is_deadly = False
        self.hit_by_spell = set()
        self.outside_faults = Counter()
        self.failures_caused = 0
        self.searches = 0

    @rule(
        kind=st.sampled_from([None, None, None, None, *GUILTY]),
        text=st.integers(0, 5),
        lane=st.tuples(st.sampled_from("ab"), st.integers(0, 1)),
    )
    def submit(self, kind, text, lane):
        job = Job(len(self.jobs), f"{kind} {text}", lane)
        self.jobs.append(job)
        if kind:
            self.guilty[job.id] = GUILTY[kind]
            self.searches += 1
        self.dispatcher.submit(job)

    @rule()
    def dispatch(self):
        self.dispatcher.assign(sorted(self.alive))

    @rule(worker=WORKERS)
    def step(self, worker):
        if not (held := self.dispatcher.running(worker)):
            return
        if reasons := [self.guilty[job] for job in held if job in self.guilty]:
            self.failures_caused += 1
            self.fail(worker, reasons[0])
        elif worker in self.flaky:
            self.hit_by_spell.update(job for job in held if job >= 0)
            self.fail(worker, "crash" if self.spell_is_deadly else "exception")
        else:
            if held[0] >= 0:
                self.end(self.jobs[held[0]], "answered")
            self.enforce(self.dispatcher.finish(worker, held[0]))

    @rule(worker=WORKERS, works=st.booleans())
    def go_on(self, worker, works):
        """Three rules in one, so that an example gets far into a search."""
        self.start(worker, works)
        self.dispatch()
        self.step(worker)

    @precondition(lambda self: not self.flaky and self.hit_by_spell <= self.ended.keys())
    @rule(workers=st.sets(WORKERS, min_size=1), is_deadly=st.booleans())
    def begin_spell(self, workers, is_deadly):
        self.flaky, self.spell_is_deadly = workers, is_deadly

    @precondition(lambda self: self.flaky)
    @rule()
    def end_spell(self):
        self.flaky = set()

    @rule(worker=WORKERS, reason=st.sampled_from(["crash", "hang"]))
    def kill_or_pause_from_outside(self, worker, reason):
        self.outside_faults.update(self.dispatcher.running(worker))
        self.die(worker, reason, outside=True)

    @rule(worker=WORKERS, works=st.booleans())
    def start(self, worker, works):
        policy = self.restarts[worker]
        if worker in self.alive:
            return
        if works:
            policy.started()
            self.alive.add(worker)
            return
        self.enforce(self.dispatcher.cannot_start(worker))
        if (delay := policy.failed(stage_has_worker=bool(self.alive))) is None:
            assert not self.alive
            assert policy.failures >= restart.ATTEMPTS
        else:
            assert 0 < delay <= restart.LONGEST_DELAY

    @rule(choice=st.integers(0, 100))
    def give_up(self, choice):
        if self.jobs and self.dispatcher.withdraw(job := self.jobs[choice % len(self.jobs)]):
            self.end(job, "withdrawn")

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
            assert self.outside_faults[job.id] >= KILLS_TO_ABANDON
            self.end(job, "abandoned")
        self.searches += sum(job.id in self.guilty for job in ruling.cleared)

    def end(self, job, how):
        assert job.id not in self.ended
        self.ended[job.id] = how

    @invariant()
    def is_bounded(self):
        held = [self.dispatcher.running(worker) for worker in SLOTS]
        assert max(map(len, held)) <= CAPACITY
        assert not set(held[0]) & set(held[1])
        assert self.failures_caused <= 4 * self.searches

    def teardown(self):
        self.end_spell()
        for _ in range(10 * len(self.jobs)):
            for worker in SLOTS:
                self.go_on(worker, works=True)
        self.is_bounded()
        assert len(self.ended) == len(self.jobs)
        assert "answered" not in {self.ended[job] for job in self.guilty}


TestPool = Pool.TestCase
TestPool.settings = settings(max_examples=300, stateful_step_count=80)


def test_a_job_whose_workers_keep_being_killed_is_given_up_on_and_not_blamed():
    dispatcher = Dispatcher(CAPACITY, lambda worker: "slot")
    dispatcher.submit(job := Job(0, ""))
    rulings = []
    for worker in range(KILLS_TO_ABANDON):
        assert dispatcher.assign([worker]) == {worker: [job]}
        rulings.append(dispatcher.lose(worker, "crash", outside=True))
    assert [ruling.abandoned for ruling in rulings] == [[]] * (KILLS_TO_ABANDON - 1) + [[job]]
    assert not any(ruling.guilty for ruling in rulings)
