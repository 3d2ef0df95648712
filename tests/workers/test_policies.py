"""Turns, dispatch, restarts and the quarantine's cache, with no processes."""

from hypothesis import given
from hypothesis import strategies as st

from seqserve.contract import lru
from seqserve.workers import restart
from seqserve.workers.blame import Job
from seqserve.workers.dispatch import Dispatcher
from seqserve.workers.turns import FairQueue


def queue(names):
    """Return a queue of these jobs. The job `b21` is caller b's, and the first of its request 2."""
    turns = FairQueue()
    for name in names:
        turns.add(name, (name[0], int(name[1])))
    return turns


def take(turns):
    job = next(turns.heads())
    turns.take(job)
    return job


def test_callers_take_turns_and_so_do_their_requests():
    turns = queue(["a11", "a12", "a13", "a21", "b11", "b12", "c11"])
    assert list(turns.heads()) == ["a11", "b11", "c11", "a21"]
    order = ["a11", "b11", "c11", "a21", "b12", "a12", "a13"]
    assert list(turns) == order
    assert [take(turns) for _ in order] == order


def test_a_newcomer_goes_before_the_caller_who_was_served_last():
    turns = queue(["a11", "a12"])
    take(turns)
    turns.add("b11", ("b", 1))
    assert take(turns) == "b11"


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 2)) | st.none(), max_size=80))
def test_no_caller_waits_through_two_turns_of_another(steps):
    """A step is the lane of a new job, or None to take the next job."""
    turns, passed_by = FairQueue(), {}
    for number, lane in enumerate(steps):
        if lane:
            turns.add((lane[0], number), lane)
        elif turns:
            caller, _ = take(turns)
            waiting_callers = {waiting for waiting, _ in turns} - {caller}
            for waiting in waiting_callers:
                assert caller not in passed_by.setdefault(waiting, set())
                passed_by[waiting].add(caller)
            passed_by.pop(caller, None)


def dispatcher_with(jobs_per_worker, jobs):
    dispatcher = Dispatcher(jobs_per_worker, lambda worker: worker)
    for job_id in range(jobs):
        dispatcher.submit(Job(job_id, "", ("bulk", 1)))
    return dispatcher


def test_a_job_goes_to_the_least_busy_worker():
    dispatcher = dispatcher_with(4, jobs=3)
    dispatcher.assign(["busy"])
    dispatcher.submit(Job(3, ""))
    assert list(dispatcher.assign(["busy", "idle"])) == ["idle"]


def test_one_request_leaves_places_free_for_others():
    dispatcher = dispatcher_with(64, jobs=256)
    assert len(dispatcher.assign(["worker"])["worker"]) == 60
    dispatcher.submit(line := Job(256, "", ("other", 2)))
    assert dispatcher.assign(["worker"]) == {"worker": [line]}


def test_restarts_back_off_then_give_up():
    policy = restart.RestartPolicy()
    assert [policy.failed(may_give_up=True) for _ in range(6)] == [0.5, 1, 2, 4, 8, None]


def test_one_caller_with_many_requests_leaves_places_free_for_others():
    dispatcher = Dispatcher(64, lambda worker: worker)
    for job_id in range(100):
        dispatcher.submit(Job(job_id, "", ("bulk", job_id)))
    assert len(dispatcher.assign(["worker"])["worker"]) == 62
    dispatcher.submit(line := Job(100, "", ("other", 100)))
    assert dispatcher.assign(["worker"]) == {"worker": [line]}


def test_two_kills_from_outside_make_no_job_run_alone():
    dispatcher = Dispatcher(8, lambda worker: "slot")
    for job_id in range(8):
        dispatcher.submit(Job(job_id, ""))
    for worker in range(3):
        assert len(dispatcher.assign([worker])[worker]) == 8
        dispatcher.lose(worker, "crash", outside=True)


def test_a_long_search_lets_other_requests_in_between_its_trials():
    dispatcher = Dispatcher(8, lambda worker: "slot")
    for job_id in range(4):
        dispatcher.submit(Job(job_id, str(job_id), ("bulk", 1), shared_failures=2))
    dispatcher.submit(line := Job(4, "", ("other", 2)))
    dispatcher.let_others_in()
    assert dispatcher.assign([0]) == {0: [line]}
    dispatcher.finish(0, line.id)
    assert [job.id for job in dispatcher.assign([0])[0]] == [3]


def test_a_cache_is_bounded_in_bytes_and_expires(monkeypatch):
    cache, now = lru.LruCache(2 * (1000 + lru.ENTRY_BYTES), seconds=10), 0
    monkeypatch.setattr(lru.time, "monotonic", lambda: now)
    for now in range(3):
        cache.put("abc"[now], "crash", 1000)
    cache.put("too large", "crash", 10_000)
    values = [cache.get(key) for key in ("a", "b", "c", "too large")]
    assert values == [None, "crash", "crash", None]
    now = 11.5
    assert (len(cache), cache.get("b")) == (1, None)
