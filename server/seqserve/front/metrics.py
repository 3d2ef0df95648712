"""Prometheus metrics, in the default registry, which KServe serves at /metrics."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import get_args

from prometheus_client import REGISTRY, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from seqserve.contract.messages import Tally
from seqserve.front.admission.forecast import Speed
from seqserve.request.errors import RequestError
from seqserve.request.replies import ModelState
from seqserve.workers.observer import Observer
from seqserve.workers.pool import Pool

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
_COUNTS = tuple(2**power for power in range(13))
_RESTART_REASONS = ("crash", "hang", "out_of_memory", "retired", "broken", "stuck")


def _counter(name: str, about: str, *labels: str) -> Counter:
    return Counter(f"seqserve_{name}", about, ("model", *labels))


def _histogram(name: str, about: str, buckets: Sequence[float], *labels: str) -> Histogram:
    return Histogram(f"seqserve_{name}", about, ("model", *labels), buckets=buckets)


REQUESTS = _counter("requests", "Requests, by `ok` or error code.", "code")
CALLER_REQUESTS = _counter("caller_requests", "Requests, by named API key.", "caller", "code")
CALLER_TOKENS = _counter("caller_tokens", "Tokens, by named API key.", "caller", "kind")
REQUEST_SECONDS = _histogram("request_seconds", "Time to answer.", _SECONDS)
STAGE_SECONDS = _histogram(
    "stage_seconds", "A request's time in a stage, waiting included.", _SECONDS, "stage"
)
QUEUE_SECONDS = _histogram("queue_seconds", "A request's wait for a generator.", _SECONDS)
QUEUE_DEPTH = Gauge("seqserve_queue_depth", "Instances waiting or running.", ["model"])
INPUT_TOKENS = _histogram("input_tokens", "Tokens that the encoder got.", _COUNTS[3:])
OUTPUT_TOKENS = _counter("output_tokens", "Tokens generated.")
WARNINGS = _counter("warnings", "Warnings in predictions.", "code")
UNLOADS = _counter("model_unloads", "Times that the model was unloaded.")
# A pool that several names share counts under the one that loaded it.
FIRST_TOKEN_SECONDS = _histogram(
    "first_token_seconds", "From joining the queue to the first token.", _SECONDS
)
DRAFTED = _counter("draft_tokens", "Tokens guessed.")
ACCEPTED = _counter("draft_tokens_accepted", "Guesses that were right.")
BATCH_SIZE = _histogram("batch_size", "Jobs in a step, sampled.", _COUNTS[:9], "stage")
RESTARTS = _counter("worker_restarts", "Workers replaced.", "stage", "reason")
RECOVERY_SECONDS = _histogram(
    "worker_recovery_seconds", "From a death to a ready worker.", _SECONDS, "stage"
)
PREEMPTED = _counter("preempted", "Jobs that gave up their share of the KV cache, and waited.")
REPLAYED = _counter("replayed", "Jobs run again after a failure.")


# Each series starts at 0, or Prometheus's increase() would miss its first event.


def expect_requests(model: str) -> None:
    for code in ("ok", *(kind.code for kind in RequestError.__subclasses__())):
        REQUESTS.labels(model, code)
    for one in (REQUEST_SECONDS, QUEUE_SECONDS, QUEUE_DEPTH, INPUT_TOKENS, OUTPUT_TOKENS, UNLOADS):
        one.labels(model)


def expect_stages(model: str, stages: list[str]) -> None:
    for stage in stages:
        STAGE_SECONDS.labels(model, stage)


class PoolMetrics(Observer):
    def __init__(self, model: str, stage: str) -> None:
        self.model, self.speed = model, Speed()
        for one in (FIRST_TOKEN_SECONDS, DRAFTED, ACCEPTED, PREEMPTED, REPLAYED):
            one.labels(model)
        for histogram in (BATCH_SIZE, RECOVERY_SECONDS):
            histogram.labels(model, stage)
        for reason in _RESTART_REASONS:
            RESTARTS.labels(model, stage, reason)

    def batch(self, stage: str, size: int) -> None:
        BATCH_SIZE.labels(self.model, stage).observe(size)

    def tally(self, tally: Tally) -> None:
        self.speed.note(tally, time.monotonic())
        PREEMPTED.labels(self.model).inc(tally.preempted)
        DRAFTED.labels(self.model).inc(tally.drafted)
        ACCEPTED.labels(self.model).inc(tally.accepted)
        for seconds in tally.first_token_seconds:
            FIRST_TOKEN_SECONDS.labels(self.model).observe(seconds)

    def replayed(self, jobs: int) -> None:
        REPLAYED.labels(self.model).inc(jobs)

    def restarted(self, stage: str, reason: str) -> None:
        RESTARTS.labels(self.model, stage, reason).inc()

    def recovered(self, stage: str, seconds: float) -> None:
        RECOVERY_SECONDS.labels(self.model, stage).observe(seconds)


_GAUGES = {
    "workers_ready": ("Workers serving.", ["stage"]),
    "workers_in_fallback": ("Workers that lack their GPU kernels or graphs.", ["lacks"]),
    "worker_memory_bytes": ("Summed over a stage's workers.", ["stage", "kind"]),
    "cache_use": ("Of the fullest generator's KV cache, 0 to 1.", []),
    "ownerless_jobs": ("Their requests have ended.", []),
    "quarantined_inputs": ("Inputs refused at once.", []),
    "model_state": ("1 for the model's state, and 0 for the others.", ["state"]),
}
States = Callable[[], list[tuple[str, str]]]  # each model's name and state


class _Gauges(Collector):
    """Read at each scrape."""

    def __init__(self) -> None:
        self.pools: list[Pool] = []
        self.states: States = list

    def collect(self) -> Iterator[GaugeMetricFamily]:
        values: dict[str, dict[tuple[str, ...], float]] = {n: defaultdict(float) for n in _GAUGES}
        for pool in self.pools:
            assert isinstance(pool.observer, PoolMetrics)
            model, stage, workers = pool.observer.model, pool.stage, pool.workers
            values["workers_ready"][model, stage] += sum(w.state == "ready" for w in workers)
            slow = [w.report for w in workers if w.report.fallback]
            values["workers_in_fallback"][model, "kernels"] += sum(not r.kernels for r in slow)
            values["workers_in_fallback"][model, "graphs"] += sum(bool(r.kernels) for r in slow)
            memory = values["worker_memory_bytes"]
            memory[model, stage, "resident"] += sum(w.memory()[0] for w in workers)
            memory[model, stage, "grown"] += sum(w.grown_bytes() for w in workers)
            memory[model, stage, "device"] += sum(w.device_bytes for w in workers)
            uses = [w.cache_use for w in workers if pool.jobs.held_by(w)]
            values["cache_use"][(model,)] = max([values["cache_use"][(model,)], *uses])
            values["ownerless_jobs"][(model,)] += pool.jobs.ownerless()
            values["quarantined_inputs"][(model,)] += pool.jobs.quarantined()
        for model, own in self.states():
            values["model_state"] |= {(model, one): one == own for one in get_args(ModelState)}
        for name, (about, labels) in _GAUGES.items():
            family = GaugeMetricFamily(f"seqserve_{name}", about, labels=["model", *labels])
            for key, value in values[name].items():
                family.add_metric(key, value)
            yield family


_gauges = _Gauges()
REGISTRY.register(_gauges)


def watch(states: States, pools: list[Pool]) -> None:
    """Report on these from now on, as they change."""
    _gauges.states, _gauges.pools = states, pools
