"""The Prometheus metrics. They are in the default registry, which KServe serves at /metrics.

Every metric has a `model` label. Counters and histograms are updated as events happen. A series
whose labels are known beforehand is created at 0, or Prometheus's increase() would miss its first
event. The gauges about workers and models are read at each scrape.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, get_args

from prometheus_client import REGISTRY, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from seqserve.contract.messages import GeneratorStats
from seqserve.contract.version import __version__
from seqserve.front.admission.forecast import Speed
from seqserve.request.errors import RequestError
from seqserve.request.replies import ModelState
from seqserve.workers.observer import PoolObserver
from seqserve.workers.pool import Pool

_SECONDS_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
_TOKEN_BUCKETS = (8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096)
_REFUSED_BUCKETS = (128, 256, 512, 1024, 2048, 4096, 8192, 16384, 65536)
_BATCH_BUCKETS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_CONFIDENCE_BUCKETS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1)
_OUTCOMES = """ok truncated unanswered input_too_long input_crashes_model invalid_request
unavailable""".split()
_RESTART_REASONS = ("crash", "hang", "out_of_memory", "retired", "broken", "stuck", "over_limit")


def _counter(name: str, description: str, *labels: str) -> Counter:
    return Counter(f"seqserve_{name}", description, ("model", *labels))


def _histogram(name: str, description: str, buckets: Sequence[float], *labels: str) -> Histogram:
    return Histogram(f"seqserve_{name}", description, ("model", *labels), buckets=buckets)


REQUESTS = _counter("requests", "Requests, by `ok` or error code.", "code")
INSTANCES = _counter("instances", "Instances, by how they ended.", "outcome")
CALLER_REQUESTS = _counter("caller_requests", "Requests, by named API key.", "caller", "code")
CALLER_TOKENS = _counter("caller_tokens", "Tokens, by named API key.", "caller", "kind")
REQUEST_SECONDS = _histogram("request_seconds", "Time to answer.", _SECONDS_BUCKETS)
STAGE_SECONDS = _histogram(
    "stage_seconds", "A request's time in a stage, waiting included.", _SECONDS_BUCKETS, "stage"
)
QUEUE_SECONDS = _histogram("queue_seconds", "A request's wait for a generator.", _SECONDS_BUCKETS)
QUEUE_DEPTH = Gauge("seqserve_queue_depth", "Instances waiting or running.", ["model"])
INPUT_TOKENS = _histogram("input_tokens", "Tokens that the encoder got.", _TOKEN_BUCKETS)
REFUSED_TOKENS = _histogram(
    "refused_tokens", "Tokens of inputs that were too long.", _REFUSED_BUCKETS
)
OUTPUT_TOKENS = _counter("output_tokens", "Tokens generated.")
WARNINGS = _counter("warnings", "Warnings in predictions.", "code")
CONFIDENCE = _histogram(
    "confidence",
    "A choice's probability, or the mean one of an answer's tokens.",
    _CONFIDENCE_BUCKETS,
)
UNLOADS = _counter("model_unloads", "Times that the model was unloaded.")

LOG_LINES_DROPPED = Counter("seqserve_log_lines_dropped", "Lines that the log could not take.")

# These are a pool's. A pool that several names share counts under the name that loaded it.
FIRST_TOKEN_SECONDS = _histogram(
    "first_token_seconds", "From joining the queue to the first token.", _SECONDS_BUCKETS
)
DRAFTED = _counter("draft_tokens", "Tokens guessed.")
ACCEPTED = _counter("draft_tokens_accepted", "Guesses that were right.")
BATCH_SIZE = _histogram("batch_size", "Jobs in a step, sampled.", _BATCH_BUCKETS, "stage")
CACHE_HITS = _counter("answer_cache_hits", "Jobs of the generator that the cache answered.")
RESTARTS = _counter("worker_restarts", "Workers replaced.", "stage", "reason")
RECOVERY_SECONDS = _histogram(
    "worker_recovery_seconds", "From a death to a ready worker.", _SECONDS_BUCKETS, "stage"
)
PREEMPTED = _counter("preempted", "Jobs that gave up their share of the KV cache, and waited.")
REPLAYED = _counter("replayed", "Jobs run again after a failure.")


def expect_requests(model: str) -> None:
    """Create the series about a model's requests, at 0."""
    REQUESTS.labels(model, "ok")
    for error_class in RequestError.__subclasses__():
        REQUESTS.labels(model, error_class.code)
    for outcome in _OUTCOMES:
        INSTANCES.labels(model, outcome)
    for metric in (
        REFUSED_TOKENS,
        REQUEST_SECONDS,
        QUEUE_SECONDS,
        QUEUE_DEPTH,
        INPUT_TOKENS,
        OUTPUT_TOKENS,
        CONFIDENCE,
        UNLOADS,
        CACHE_HITS,
    ):
        metric.labels(model)


def expect_stages(model: str, stages: list[str]) -> None:
    """Create the series about a model's stages, at 0."""
    for stage in stages:
        STAGE_SECONDS.labels(model, stage)


class PoolMetrics(PoolObserver):
    """Counts one pool's events as metrics, and keeps its speed for admission's forecasts."""

    def __init__(self, model: str, stage: str) -> None:
        self.model = model
        self.speed = Speed()
        for metric in (FIRST_TOKEN_SECONDS, DRAFTED, ACCEPTED, PREEMPTED, REPLAYED):
            metric.labels(model)
        for histogram in (BATCH_SIZE, RECOVERY_SECONDS):
            histogram.labels(model, stage)
        for reason in _RESTART_REASONS:
            RESTARTS.labels(model, stage, reason)

    def on_batch(self, stage: str, size: int) -> None:
        BATCH_SIZE.labels(self.model, stage).observe(size)

    def on_stats(self, stats: GeneratorStats) -> None:
        self.speed.record(stats, time.monotonic())
        PREEMPTED.labels(self.model).inc(stats.preempted)
        DRAFTED.labels(self.model).inc(stats.drafted)
        ACCEPTED.labels(self.model).inc(stats.accepted)
        for seconds in stats.first_token_seconds:
            FIRST_TOKEN_SECONDS.labels(self.model).observe(seconds)

    def on_replay(self, jobs: int) -> None:
        REPLAYED.labels(self.model).inc(jobs)

    def on_restart(self, stage: str, reason: str) -> None:
        RESTARTS.labels(self.model, stage, reason).inc()

    def on_recovery(self, stage: str, seconds: float) -> None:
        RECOVERY_SECONDS.labels(self.model, stage).observe(seconds)


# The gauges that are read at each scrape: each one's description, and its labels after `model`.
_GAUGES = {
    "workers_ready": ("Workers serving.", ["stage"]),
    "standbys_missing": ("Standbys that failed to start, and are being tried again.", ["stage"]),
    "workers_in_fallback": ("Workers that lack their GPU kernels or graphs.", ["lacks"]),
    "worker_memory_bytes": ("Summed over a stage's workers.", ["stage", "kind"]),
    "cache_use": ("Of the fullest generator's KV cache, 0 to 1.", []),
    "ownerless_jobs": ("Their requests have ended.", []),
    "quarantined_inputs": ("Inputs refused at once.", []),
    "model_state": ("1 for the model's state, and 0 for the others.", ["state"]),
    "model_info": ("1 for the revision that serves.", ["revision", "version"]),
    "reload_failed": ("1 while the old model serves because a reload failed.", []),
}


class ModelGauges(NamedTuple):
    """What the gauges say of one model."""

    name: str
    state: ModelState
    revision: str | None  # None unless it is loaded
    has_failed_reload: bool


ModelStates = Callable[[], list[ModelGauges]]
_GaugeValues = dict[str, dict[tuple[str, ...], float]]  # by a gauge's name, and then its labels


class _GaugeCollector(Collector):
    """Reads the `_GAUGES` from the pools and the models."""

    def __init__(self) -> None:
        self.services: list[tuple[ModelStates, list[Pool]]] = []  # a ModelServer may have several

    def collect(self) -> Iterator[GaugeMetricFamily]:
        values: _GaugeValues = {name: defaultdict(float) for name in _GAUGES}
        for model_states, pools in self.services:
            for pool in pools:
                _add_pool_gauges(values, pool)
            for model in model_states():
                for state in get_args(ModelState):
                    values["model_state"][model.name, state] = state == model.state
                values["reload_failed"][(model.name,)] = model.has_failed_reload
                if model.revision:
                    values["model_info"][model.name, model.revision, __version__] = 1
        for name, (description, labels) in _GAUGES.items():
            family = GaugeMetricFamily(f"seqserve_{name}", description, labels=["model", *labels])
            for label_values, value in values[name].items():
                family.add_metric(label_values, value)
            yield family


def _add_pool_gauges(values: _GaugeValues, pool: Pool) -> None:
    """Add one pool's figures to `values`. A model can have several pools, even for one stage."""
    assert isinstance(pool.observer, PoolMetrics)
    model, stage, workers = pool.observer.model, pool.stage, pool.workers
    values["workers_ready"][model, stage] += sum(worker.state == "ready" for worker in workers)

    values["standbys_missing"][model, stage] += pool.missing_standbys

    # A worker in fallback that has its kernels lacks only its graphs.
    fallbacks = [worker.report for worker in workers if worker.report.fallback]
    with_kernels = sum(bool(report.kernels) for report in fallbacks)
    values["workers_in_fallback"][model, "kernels"] += len(fallbacks) - with_kernels
    values["workers_in_fallback"][model, "graphs"] += with_kernels

    memory = values["worker_memory_bytes"]
    memory[model, stage, "resident"] += sum(worker.memory().resident for worker in workers)
    memory[model, stage, "grown"] += sum(worker.grown_bytes() for worker in workers)
    memory[model, stage, "device"] += sum(worker.device_bytes for worker in workers)

    cache_uses = [worker.cache_use for worker in workers if pool.jobs.held_by(worker)]
    values["cache_use"][(model,)] = max([values["cache_use"][(model,)], *cache_uses])
    values["ownerless_jobs"][(model,)] += pool.jobs.ownerless_count()
    values["quarantined_inputs"][(model,)] += pool.jobs.quarantined_count()


_collector = _GaugeCollector()
REGISTRY.register(_collector)


@contextmanager
def watching(model_states: ModelStates, pools: list[Pool]) -> Iterator[None]:
    """Read the gauges from these during the block. `pools` is not copied, so changes are seen."""
    _collector.services.append((model_states, pools))
    try:
        yield
    finally:
        _collector.services.remove((model_states, pools))
