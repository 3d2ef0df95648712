"""One model's pools, one for each of its stages, and the devices and threads that they get."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial

from seqserve.concurrency import gather_or_cancel
from seqserve.contract.annotation import AnnotatorFacts, annotator_kind
from seqserve.contract.devices import is_cpu, ranks
from seqserve.contract.errors import StartError
from seqserve.contract.generation import ModelFacts
from seqserve.front.models.pools import Pools, PoolSpec
from seqserve.settings import Settings
from seqserve.workers.pool import Pool

log = logging.getLogger(__name__)


class Stages:
    """Holds a model's annotator pool, its generator pool, or both, until `release` is called."""

    def __init__(self, settings: Settings, pools: Pools, specs: list[PoolSpec]) -> None:
        self._settings = settings
        self._pools = pools
        self.answer_cache = pools.answer_cache
        self.shared = {spec.stage.name: pools.acquire(spec, user=self) for spec in specs}
        self.devices: list[str] = []  # set by `start`, with `auto` resolved
        self.threads = 0  # of each worker of the last stage, set by `start`

    @property
    def pools(self) -> list[Pool]:
        return [shared.pool for shared in self.shared.values()]

    @property
    def generator(self) -> Pool:
        """The generator's pool. Raises KeyError for a model that only annotates."""
        return self.shared["generate"].pool

    @property
    def annotator(self) -> Pool | None:
        """The annotator's pool, or None for a model that only generates."""
        return self.shared["annotate"].pool if "annotate" in self.shared else None

    @property
    def annotator_facts(self) -> AnnotatorFacts:
        """What the annotator reported when it loaded, or empty facts if there is none."""
        return self.shared["annotate"].facts if self.annotator else AnnotatorFacts()

    async def load(self) -> ModelFacts | None:
        """Load every stage, and return the generator's facts if there is one. Raises StartError."""
        await gather_or_cancel(shared.load() for shared in self.shared.values())
        return self.shared["generate"].facts if "generate" in self.shared else None

    async def start(self, facts: ModelFacts | None) -> None:
        """Start every stage's workers. `facts` is what `load` returned. Raises StartError."""
        gpus = (facts or self.annotator_facts).gpus
        self.devices = _resolve_devices(self._settings.devices, gpus)
        annotator = annotator_kind(self._settings.annotators)

        processes = sum(len(ranks(device)) for device in self.devices)
        has_two_busy_stages = facts and annotator and not annotator.is_light
        torch_threads = self._threads_for(processes + 1 if has_two_busy_stages else processes)
        # The kernels' threads sleep when idle, and no step waits for one that has no core. So they
        # can have the other stage's cores too, and give way when it works.
        kernel_threads = self._settings.threads or self._threads_for(processes)

        starts: list[Callable[[], Awaitable[None]]] = []
        if annotator:
            devices = ["cpu" if annotator.cpu_only else ranks(group)[0] for group in self.devices]
            if facts:
                devices = devices[:1]  # beside a generator, it has one worker
            threads = kernel_threads if self.annotator_facts.has_kernels else torch_threads
            starts.append(partial(self.shared["annotate"].start, devices, threads))
        if facts:
            threads = kernel_threads if facts.kernels else torch_threads
            starts.append(partial(self.shared["generate"].start, self.devices, threads))

        if all(map(is_cpu, self.devices)):
            await gather_or_cancel(start() for start in starts)
        else:
            # The generator goes last, and plans its KV cache for the memory that is then left.
            for start in starts:
                await start()
        self.threads = self.shared["generate" if facts else "annotate"].threads
        for shared in self.shared.values():
            self._pools.measure(shared)

    async def release(self) -> None:
        """Give up the pools. Those that no other model uses are closed."""
        await gather_or_cancel(
            self._pools.release(shared, user=self) for shared in self.shared.values()
        )

    def _threads_for(self, processes: int) -> int:
        """Return the threads for each of so many processes: the setting, or a share of the CPUs."""
        cpus = self._pools.supervisor.cgroup.cpus()
        default = max(1, cpus // processes)
        threads = self._settings.threads or default
        if threads > default:
            log.warning(
                "threads is %d for each of %d worker(s), above the quota of %d CPU(s). "
                "That can be much slower than the default, %d.",
                threads,
                processes,
                cpus,
                default,
            )
        return threads


def _resolve_devices(setting: tuple[str, ...], gpus: int) -> list[str]:
    """Expand `auto` to every GPU, or the CPU. Raises StartError for a device that is absent."""
    cards = [f"cuda:{index}" for index in range(gpus)]
    if setting == ("auto",):
        return cards or ["cpu"]
    for group in setting:
        for device in ranks(group):
            if device != "cpu" and device not in cards:
                raise StartError(
                    f"Bad setting: devices has {device}, and torch sees {gpus} GPU(s). A GPU needs "
                    "its driver, and the cuda image or a CUDA build of torch"
                )
    return list(setting)
