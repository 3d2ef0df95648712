"""One model's hold on its pools, and the devices and threads that they get."""

import logging

from seqserve.contract.annotation import AnnotatorFacts, annotator_kind
from seqserve.contract.devices import is_cpu, ranks
from seqserve.contract.errors import StartError
from seqserve.contract.generation import ModelFacts
from seqserve.front.concurrency import together
from seqserve.front.models.pools import Pools, PoolSpec, SharedPool
from seqserve.settings import Settings
from seqserve.workers.pool import Pool

log = logging.getLogger(__name__)


class Stages:
    def __init__(self, settings: Settings, pools: Pools, specs: list[PoolSpec]) -> None:
        self._settings, self._pools = settings, pools
        self.shared = {spec.stage.name: pools.acquire(spec, self) for spec in specs}
        self.devices: list[str] = []
        self.threads = 0

    @property
    def pools(self) -> list[Pool]:
        return [shared.pool for shared in self.shared.values()]

    @property
    def generator(self) -> Pool:
        return self.shared["generate"].pool

    @property
    def annotator(self) -> Pool | None:
        return self.shared["annotate"].pool if "annotate" in self.shared else None

    @property
    def annotator_facts(self) -> AnnotatorFacts:
        return self.shared["annotate"].facts if self.annotator else AnnotatorFacts()

    async def load(self) -> ModelFacts | None:
        """Returns the generator's facts, if there is one."""
        await together(shared.load() for shared in self.shared.values())
        return self.shared["generate"].facts if "generate" in self.shared else None

    async def start(self, facts: ModelFacts | None) -> None:
        self.devices = _devices(self._settings.devices, (facts or self.annotator_facts).gpus)
        kind, starts = annotator_kind(self._settings.annotator), []
        processes = sum(len(ranks(device)) for device in self.devices)
        others = bool(facts and kind and not kind.is_light)
        share = whole = self._threads(processes + others)
        if not self._settings.threads:
            # The kernels' threads sleep when idle, and no step waits for one that has no core. So
            # they can have the other stage's cores too, and give way when it works.
            whole = self._threads(processes)
        if kind:
            devices = ["cpu" if kind.cpu_only else ranks(device)[0] for device in self.devices]
            threads = whole if self.annotator_facts.has_kernels else share
            starts.append(self.shared["annotate"].start(devices[:1] if facts else devices, threads))
        if facts:
            threads = whole if facts.kernels else share
            starts.append(self.shared["generate"].start(self.devices, threads))
        if len(starts) == 2 and not all(map(is_cpu, self.devices)):
            try:
                await starts[0]  # the generator plans its KV cache for the room that is then left
            except BaseException:
                starts[1].close()
                raise
            del starts[0]
        await together(starts)
        last: SharedPool = self.shared["generate" if facts else "annotate"]
        self.threads = last.threads
        for shared in self.shared.values():
            self._pools.note_loaded(shared)

    async def release(self) -> None:
        await together(self._pools.release(shared, self) for shared in self.shared.values())

    def _threads(self, workers: int) -> int:
        cpus = self._pools.supervisor.cgroup.cpus()
        share = max(1, cpus // workers)
        threads = self._settings.threads or share
        if threads > share:
            log.warning(
                "threads is %d for each of %d worker(s), above the quota of %d CPU(s). "
                "That can be much slower than the default, %d.",
                *(threads, workers, cpus, share),
            )
        return threads


def _devices(asked: tuple[str, ...], gpus: int) -> list[str]:
    present = [f"cuda:{index}" for index in range(gpus)]
    if asked == ("auto",):
        return present or ["cpu"]
    for device in (one for group in asked for one in ranks(group)):
        if device not in ("cpu", *present):
            raise StartError(
                f"Bad setting: devices has {device}, and torch sees {gpus} GPU(s). A GPU needs its "
                "driver, and the cuda image or a CUDA build of torch"
            )
    return list(asked)
