"""Prometheus metrics, in the default registry, which KServe serves at /metrics."""

from collections.abc import Iterator

from prometheus_client import REGISTRY, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from seqserve.contract.messages import Tally
from seqserve.request.errors import RequestError
from seqserve.workers.observer import Observer
from seqserve.workers.supervisor import Supervisor

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
_COUNTS = tuple(2**power for power in range(13))
_RESTART_REASONS = ("crash", "hang", "out_of_memory", "retired", "broken")

REQUESTS = Counter("seqserve_requests", "Requests, by `ok` or error code.", ["code"])
CALLER_REQUESTS = Counter(
    "seqserve_caller_requests", "Requests, by named API key.", ["caller", "code"]
)
REQUEST_SECONDS = Histogram("seqserve_request_seconds", "Time to answer.", buckets=_SECONDS)
STAGE_SECONDS = Histogram(
    "seqserve_stage_seconds",
    "A request's time in a stage, waiting included.",
    ["stage"],
    buckets=_SECONDS,
)
QUEUE_SECONDS = Histogram(
    "seqserve_queue_seconds", "A request's wait for a generator.", buckets=_SECONDS
)
FIRST_TOKEN_SECONDS = Histogram(
    "seqserve_first_token_seconds", "From joining the queue to the first token.", buckets=_SECONDS
)
DRAFTED = Counter("seqserve_draft_tokens", "Tokens guessed.")
ACCEPTED = Counter("seqserve_draft_tokens_accepted", "Guesses that were right.")
QUEUE_DEPTH = Gauge("seqserve_queue_depth", "Instances waiting or running.")
BATCH_SIZE = Histogram(
    "seqserve_batch_size", "Jobs in a step, sampled.", ["stage"], buckets=_COUNTS[:9]
)
INPUT_TOKENS = Histogram(
    "seqserve_input_tokens", "Tokens that the encoder got.", buckets=_COUNTS[3:]
)
OUTPUT_TOKENS = Counter("seqserve_output_tokens", "Tokens generated.")
RESTARTS = Counter("seqserve_worker_restarts", "Workers replaced.", ["stage", "reason"])
RECOVERY_SECONDS = Histogram(
    "seqserve_worker_recovery_seconds",
    "From a death to a ready worker.",
    ["stage"],
    buckets=_SECONDS,
)
REPLAYED = Counter("seqserve_replayed", "Jobs run again after a failure.")


class PoolMetrics(Observer):
    def batch(self, stage: str, size: int) -> None:
        BATCH_SIZE.labels(stage).observe(size)

    def tally(self, tally: Tally) -> None:
        DRAFTED.inc(tally.drafted)
        ACCEPTED.inc(tally.accepted)
        for seconds in tally.first_token_seconds:
            FIRST_TOKEN_SECONDS.observe(seconds)

    def replayed(self, jobs: int) -> None:
        REPLAYED.inc(jobs)

    def restarted(self, stage: str, reason: str) -> None:
        RESTARTS.labels(stage, reason).inc()

    def recovered(self, stage: str, seconds: float) -> None:
        RECOVERY_SECONDS.labels(stage).observe(seconds)


class _WorkerGauges(Collector):
    """Read from the supervisor at each scrape."""

    supervisor: Supervisor | None = None

    def collect(self) -> Iterator[GaugeMetricFamily]:
        pools = self.supervisor.pools.values() if self.supervisor else ()
        ready = GaugeMetricFamily("seqserve_workers_ready", "Workers serving.", labels=["stage"])
        memory = GaugeMetricFamily(
            "seqserve_worker_memory_bytes",
            "Summed over a stage's workers.",
            labels=["stage", "kind"],
        )
        for pool in pools:
            ready.add_metric([pool.stage], sum(w.state == "ready" for w in pool.workers))
            memory.add_metric([pool.stage, "resident"], sum(w.memory()[0] for w in pool.workers))
            memory.add_metric([pool.stage, "grown"], sum(w.grown_bytes() for w in pool.workers))
            memory.add_metric([pool.stage, "device"], sum(w.device_bytes for w in pool.workers))
        yield ready
        yield memory
        uses = (w.cache_use for pool in pools for w in pool.workers if pool.jobs.held_by(w))
        yield GaugeMetricFamily(
            "seqserve_cache_use", "Of the fullest generator's cache, 0 to 1.", max(uses, default=0)
        )
        quarantined = sum(pool.jobs.quarantined() for pool in pools)
        yield GaugeMetricFamily(
            "seqserve_quarantined_inputs", "Inputs refused at once.", quarantined
        )


_GAUGES = _WorkerGauges()
REGISTRY.register(_GAUGES)


def watch(supervisor: Supervisor, stages: list[str]) -> None:
    """Report on this supervisor's workers from now on."""
    _GAUGES.supervisor = supervisor
    # Each series starts at 0, or Prometheus's increase() would miss its first event.
    for code in ("ok", *(kind.code for kind in RequestError.__subclasses__())):
        REQUESTS.labels(code)
    for stage in stages:
        for histogram in (STAGE_SECONDS, BATCH_SIZE, RECOVERY_SECONDS):
            histogram.labels(stage)
        for reason in _RESTART_REASONS:
            RESTARTS.labels(stage, reason)
