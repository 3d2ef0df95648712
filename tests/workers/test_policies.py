"""Blame, restarts and quarantine, with no processes."""

from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from seqserve.workers import restart
from seqserve.workers.dispatch import Dispatcher, Job
from seqserve.workers.quarantine import Quarantine

CAPACITY = 4
WORKERS = st.sampled_from([0, 1])


class Pool(RuleBasedStateMachine):
    """Two slots. A worker dies whenever it steps with a guilty job, or is killed from outside."""

    def __init__(self):
        super().__init__()
        self.dispatcher = Dispatcher(CAPACITY)
        self.restarts = [restart.RestartPolicy(), restart.RestartPolicy()]
        self.alive = {0, 1}
        self.jobs = []
        self.guilty = set()
        self.ended = {}
        self.outside_faults = Counter()
        self.deaths_caused = 0

    @rule(guilty=st.sampled_from([False, False, True]))
    def submit(self, guilty):
        job = Job(len(self.jobs), key=str(len(self.jobs)))
        self.jobs.append(job)
        self.guilty |= {job.id} if guilty else set()
        self.dispatcher.submit(job)

    @rule()
    def dispatch(self):
        self.dispatcher.assign(sorted(self.alive))

    @rule(worker=WORKERS)
    def step(self, worker):
        held = self.dispatcher.running(worker)
        if self.guilty.intersection(held):
            self.deaths_caused += 1
            self.die(worker)
        elif held:
            self.end(self.dispatcher.finish(worker, held[0]), "answered")

    @rule(worker=WORKERS)
    def kill_from_outside(self, worker):
        self.outside_faults.update(self.dispatcher.running(worker))
        self.die(worker)

    @rule(worker=WORKERS, works=st.booleans())
    def start(self, worker, works):
        policy = self.restarts[worker]
        if worker in self.alive:
            return
        if works:
            policy.started()
            self.alive.add(worker)
        elif (delay := policy.failed(stage_has_worker=bool(self.alive))) is None:
            assert not self.alive
            assert policy.failures >= restart.ATTEMPTS
        else:
            assert 0 < delay <= restart.LONGEST_DELAY

    @rule(choice=st.integers(0, 100))
    def give_up(self, choice):
        if self.jobs and self.dispatcher.withdraw(job := self.jobs[choice % len(self.jobs)]):
            self.end(job, "withdrawn")

    def die(self, worker):
        self.alive.discard(worker)
        for job in self.dispatcher.lose(worker):
            self.end(job, "blamed")

    def end(self, job, how):
        assert job.id not in self.ended
        self.ended[job.id] = how
        if how == "blamed":
            assert job.id in self.guilty or self.outside_faults[job.id] > 1

    @invariant()
    def is_bounded(self):
        held = [self.dispatcher.running(worker) for worker in (0, 1)]
        assert max(map(len, held)) <= CAPACITY
        assert not set(held[0]) & set(held[1])
        assert self.deaths_caused <= 4 * len(self.guilty)

    def teardown(self):
        for _ in range(10 * len(self.jobs)):
            for worker in (0, 1):
                self.start(worker, works=True)
                self.dispatch()
                self.step(worker)
        self.is_bounded()
        assert len(self.ended) == len(self.jobs)
        assert "answered" not in {self.ended[job] for job in self.guilty}


TestPool = Pool.TestCase
TestPool.settings = settings(max_examples=300, stateful_step_count=60)


def test_a_job_goes_to_the_least_busy_worker():
    dispatcher = Dispatcher(CAPACITY)
    for id_ in range(3):
        dispatcher.submit(Job(id_, ""))
    dispatcher.assign(["busy"])
    dispatcher.submit(Job(3, ""))
    assert list(dispatcher.assign(["busy", "idle"])) == ["idle"]


def test_restarts_back_off_then_give_up():
    policy = restart.RestartPolicy()
    assert [policy.failed(stage_has_worker=False) for _ in range(6)] == [0.5, 1, 2, 4, 8, None]


def test_quarantine_is_bounded_and_expires():
    quarantine = Quarantine(size=2, seconds=10)
    for now, key in enumerate("abc"):
        quarantine.add(key, "crash", now)
    assert [quarantine.reason(key, 3) for key in "abc"] == [None, "crash", "crash"]
    assert (quarantine.count(11.5), quarantine.count(12)) == (1, 0)
