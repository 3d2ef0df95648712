"""Who is refused when there is too much work. Time is simulated, and there is no model."""

import asyncio
import contextlib
from collections import Counter

import pytest

from seqserve.front.admission.overload import Demand, Overload
from seqserve.front.admission.queue import Admission
from seqserve.request.errors import OverloadedError
from seqserve.workers.turns import FairQueue
from support.pools import in_a_loop

TICK, TIMEOUT = 0.25, 15
RATE, PLACES = 8, 16  # instances a second, and at a time


class Simulation:
    """A worker that shares its time among the instances in its places."""

    def __init__(self):
        self.policy = Overload(TIMEOUT)
        self.now = self.work = 0
        self.demands = []
        self.queue = FairQueue()
        self.running = {}  # the share of each instance that is still to do
        self.outcomes = Counter()
        self.tick()

    def send(self, caller, instances=1):
        demand = Demand(caller, instances, instances, TIMEOUT, self.now + TIMEOUT)
        if self.policy.admits(demand, self.now):
            self.demands.append(demand)
            for index in range(instances):
                self.queue.add((demand, index), (caller, id(demand)))
        else:
            self.outcomes[caller, "refused"] += 1

    def tick(self):
        self.now += TICK
        while self.queue and len(self.running) < PLACES:
            self.queue.take(job := next(self.queue.heads()))
            self.running[job] = 1
            job[0].start()
        share = RATE * TICK / max(len(self.running), 1)
        for (demand, _), left in self.running.items():
            demand.work_done += min(share, left)
            self.work += min(share, left)
        self.running = {job: left - share for job, left in self.running.items()}
        for job in [job for job, left in self.running.items() if left <= 0]:
            del self.running[job]
            job[0].advance()
        for demand in list(self.demands):
            if not demand.remaining:
                self.end(demand, "answered")
            elif demand.deadline < self.now:
                self.policy.note_missed_deadline(demand, self.now)
                self.end(demand, "missed")
        for demand in self.policy.review(self.demands, self.work, self.now):
            self.end(demand, "refused")

    def end(self, demand, outcome):
        self.outcomes[demand.caller, outcome] += 1
        self.demands.remove(demand)
        self.policy.forget(demand)
        self.running = {job: left for job, left in self.running.items() if job[0] is not demand}
        for job in [job for job in self.queue if job[0] is demand]:
            self.queue.discard(job)

    def run(self, seconds, each_tick=lambda: None):
        for _ in range(int(seconds / TICK)):
            each_tick()
            self.tick()

    def flood(self, instances=1):
        """Send ten times the work that the worker can do in a tick."""
        for _ in range(int(10 * RATE * TICK / instances)):
            self.send("flood", instances)


@pytest.mark.parametrize("instances", [1, 4, 10])
def test_at_ten_times_capacity_work_goes_to_requests_that_can_be_answered(instances):
    simulation = Simulation()
    simulation.run(40, lambda: simulation.flood(instances))
    assert simulation.outcomes["flood", "answered"] * instances >= 0.8 * RATE * 40
    assert simulation.outcomes["flood", "missed"] < 0.05 * simulation.outcomes["flood", "refused"]


def test_a_modest_caller_is_answered_beside_a_flood():
    simulation = Simulation()
    for _ in range(60):
        simulation.send("modest")
        simulation.run(1, simulation.flood)
    simulation.run(TIMEOUT)
    assert simulation.outcomes["modest", "answered"] == 60


def test_a_burst_that_fits_its_deadline_is_left_alone():
    simulation = Simulation()
    for _ in range(int(0.7 * RATE * TIMEOUT)):
        simulation.send("burst")
    simulation.run(TIMEOUT)
    assert list(simulation.outcomes) == [("burst", "answered")]


def test_refusals_end_with_the_overload():
    simulation = Simulation()
    simulation.run(20, simulation.flood)
    simulation.run(2 * TIMEOUT)
    for _ in range(int(0.7 * RATE * TIMEOUT)):
        simulation.send("burst")
    assert not simulation.outcomes["burst", "refused"]


def test_light_traffic_is_not_taken_for_all_that_the_server_can_do():
    """Someone's deadlines keep passing, but only because they are far too short."""
    policy = Overload(60)
    steady = Demand("steady", 1, 1, 60, 1000, has_started=True)
    for now in range(100):
        policy.note_missed_deadline(Demand("hasty", 1, 1, 0.01, now), now)
        policy.review([steady], now, now)
    assert policy.admits(Demand("bulk", 100, 100, 60, now + 60), now)


def test_one_line_is_let_in_beside_a_caller_whose_instances_never_seem_to_end():
    policy = Overload(60)
    running, waiting = (
        Demand("bulk", 256, 256, 60, 60, has_started=True),
        Demand("bulk", 256, 256, 60, 60),
    )
    refused = [policy.review([running, waiting], 0, now) for now in range(40)]
    assert refused[-1] == [waiting]
    assert policy.admits(Demand("other", 1, 1, 15, 55), 40)


@contextlib.asynccontextmanager
async def queue_of(size):
    """Yield `send` and the queue. `send` makes a request that never ends, and returns its task."""
    admission, tasks = Admission(size), []

    async def hold(share, instances, has_started):
        async with admission.admit(share, instances, size, timeout=600, max_timeout=600) as ticket:
            ticket.has_started = has_started
            await asyncio.Future()

    async def send(caller, instances, has_started=False, model="model"):
        tasks.append(asyncio.create_task(hold((model, caller), instances, has_started)))
        for _ in range(5):
            await asyncio.sleep(0)
        return tasks[-1]

    yield send, admission
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    assert admission.idle.is_set()
    assert admission.callers() == []


def is_refused(task):
    return task.done() and isinstance(task.exception(), OverloadedError)


@in_a_loop
async def test_a_full_queue_displaces_the_largest_callers_newest_unstarted_request():
    async with queue_of(8) as (send, admission):
        tasks = [
            await send("bulk", 2),
            await send("bulk", 2),
            await send("bulk", 2, has_started=True),
        ]
        tasks += [await send("middling", 2), await send("small", 1)]
        assert [*map(is_refused, tasks)] == [False, True, False, False, False]
        shares = [(row["caller"], row["requests"], row["instances"]) for row in admission.callers()]
        assert shares == [("bulk", 2, 4), ("middling", 1, 2), ("small", 1, 1)]


@in_a_loop
async def test_a_model_that_fills_the_queue_makes_room_for_another():
    async with queue_of(4) as (send, _):
        tasks = [await send(caller, 1, model="hung") for caller in "abcd"]
        tasks += [await send("a", 1, model="well"), await send("e", 1, model="hung")]
        assert [*map(is_refused, tasks)] == [False, False, False, True, False, True]


@in_a_loop
async def test_nobody_is_displaced_by_a_caller_who_would_then_have_more():
    async with queue_of(4) as (send, _):
        tasks = [await send(caller, 1) for caller in "aabb"]
        tasks += [await send("a", 1), await send("b", 1), await send("c", 2)]
        assert [*map(is_refused, tasks)] == [False] * 4 + [True] * 3
