"""The worker pools. Models with the same weights and placement share a pool, and its batch."""

import asyncio
import json
from collections.abc import Callable, Collection
from typing import Any

from seqserve.contract.devices import CUDA_CONTEXT_BYTES, is_cpu, ranks
from seqserve.contract.errors import StartError
from seqserve.formats.model_folder import files_of
from seqserve.formats.revision import WeightFiles
from seqserve.front import metrics
from seqserve.front.planning.constraint_trials import ConstraintTrials
from seqserve.settings import Settings
from seqserve.workers import linux
from seqserve.workers.launcher import StageSpec
from seqserve.workers.pool import Limits, Pool
from seqserve.workers.supervisor import MIB, Supervisor

WORKER_BYTES = 12 * MIB  # the pages of its template that a fork comes to copy
PROCESS_BYTES = 40 * MIB  # a template and a worker, before any weights
# With the decoder's int8 copy, for drafts.
_BYTES_PER_STORED_BYTE = {"int8": 0.35, "float16": 0.75, "bfloat16": 0.75}


class PoolSpec:
    """A stage, as one model needs it."""

    def __init__(self, stage: StageSpec, settings: Settings, epoch: int = 0) -> None:
        """A catalog is read again in each `epoch`, whether or not its files seem to differ."""
        self.stage, self.settings, config = stage, settings, dict(stage.config)
        self.limits = Limits(
            settings.max_batch_size,
            settings.stall_timeout,
            settings.start_timeout,
            settings.max_worker_memory,
        )
        adapters = config.pop("adapters", {})
        self.adapters = {name: (path, files_of([path])) for name, path in adapters.items()}
        folders = [config[name] for name in ("folder", "merged") if config.get(name)]
        self.weights = WeightFiles.of(folders, config.get("checkpoint"))
        self.files = files_of([*folders, *filter(None, [config.get("tokenizer")])])
        placement = (settings.devices, settings.threads, settings.standby, vars(self.limits))
        # Empty for `auto`, which is all of them.
        self.cards = {card for group in settings.devices for card in ranks(group)} - {"auto"}
        version = epoch if config.get("catalog") or config.get("catalogs") else 0
        self.key = json.dumps([stage.factory, stage.python, config, placement, self.files, version])

    def estimate(self, has_card: bool) -> int:
        """Its bytes, by the size of its files."""
        stored = sum(path.stat().st_size for path in self.weights.paths)
        if has_card and not all(map(is_cpu, self.settings.devices)):
            return stored + 2 * CUDA_CONTEXT_BYTES  # a worker and its standby, each in 16 bits
        dtype = self.settings.dtype
        if (
            dtype in ("auto", "float32")
            and self.settings.kernels != "off"
            and self.weights.are_narrow
        ):
            dtype = "float16"  # the kernels store them so
        return int(stored * _BYTES_PER_STORED_BYTE.get(dtype, 1)) + PROCESS_BYTES


class SharedPool:
    """Whichever of its users comes first loads it and starts it, and the others wait for that."""

    facts: Any
    devices: list[str]
    threads: int

    def __init__(self, spec: PoolSpec, pool: Pool, observer: metrics.PoolMetrics) -> None:
        self.spec, self.pool, self.observer = spec, pool, observer
        self.users: set[object] = set()
        self.estimate = 0  # bytes, which stand for it until it has started
        self.is_withdrawn = False  # it takes no new user
        self.failure: StartError | None = None
        self.trials: ConstraintTrials | None = None
        self._loading: asyncio.Task[Any] | None = None
        self._starting: asyncio.Task[None] | None = None

    async def load(self) -> None:
        self._loading = self._loading or asyncio.create_task(self.pool.load())
        self.facts = await self._outcome(self._loading)

    async def start(self, devices: list[str], threads: int) -> None:
        if not self._starting:
            self.devices, self.threads, standby = devices, threads, self.spec.settings.standby
            self._starting = asyncio.create_task(self.pool.start(devices, threads, standby))
        await self._outcome(self._starting)

    async def stop(self) -> None:
        tasks = [task for task in (self._loading, self._starting) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if self.trials:
            await self.trials.close()

    def footprint(self, has_card: bool) -> int:
        """Its bytes on each card, if the server uses any, and otherwise in the host's memory."""
        workers, template = self.pool.workers, self.pool.launcher.template
        if has_card:
            on_cards = [worker for worker in workers if not is_cpu(worker.slot.device)]
            total = sum(worker.device_bytes + CUDA_CONTEXT_BYTES for worker in on_cards)
            found = total // max(1, len({worker.slot.device for worker in on_cards}))
        else:
            shared = linux.memory(template.pid)[1] if template else 0
            found = shared + sum(
                max(0, one.memory()[1] - shared * len(ranks(one.slot.device))) + WORKER_BYTES
                for one in workers
            )
        return found if self.pool.has_started else max(found, self.estimate)

    async def _outcome(self, task: asyncio.Task[Any]) -> Any:
        try:
            return await asyncio.shield(task)
        except StartError:
            self.is_withdrawn = True
            raise


class Pools:
    def __init__(self, on_fatal: Callable[[SharedPool], None]) -> None:
        """`on_fatal` gets a pool that has started, and can no longer get a worker."""
        self.supervisor = Supervisor()
        self.all: list[SharedPool] = []
        self.wrap: Callable[[StageSpec], StageSpec] = lambda spec: spec  # the drill's way in
        self.card_bytes = 0  # of the smallest card that a worker has used
        self._on_fatal = on_fatal
        self._measured: dict[str, int] = {}  # bytes after a load, by key

    def find(self, spec: PoolSpec) -> SharedPool | None:
        """One that has its weights, and at least its adapters."""
        for one in self.all:
            has_adapters = all(one.spec.adapters.get(n) == own for n, own in spec.adapters.items())
            if one.spec.key == spec.key and has_adapters and not one.is_withdrawn:
                return one
        return None

    def acquire(self, spec: PoolSpec, user: object) -> SharedPool:
        if (shared := self.find(spec)) is None:

            def give_up(error: StartError) -> None:
                new.failure, new.is_withdrawn = error, True
                self._on_fatal(new)

            observer = metrics.PoolMetrics(spec.settings.model_name, spec.stage.name)
            pool = self.supervisor.add(self.wrap(spec.stage), spec.limits, observer, give_up)
            shared = new = SharedPool(spec, pool, observer)
            shared.estimate = self._estimate(spec)
            self.all.append(shared)
        shared.users.add(user)
        return shared

    async def release(self, shared: SharedPool, user: object) -> None:
        if user in shared.users:
            shared.users.remove(user)
            if not shared.users:
                shared.is_withdrawn = True
                await shared.stop()
                await self.supervisor.remove(shared.pool)
                self.all.remove(shared)

    def note_loaded(self, shared: SharedPool) -> None:
        cards = [worker.report.card_bytes for worker in shared.pool.workers]
        self.card_bytes = min(filter(None, (self.card_bytes, *cards)), default=0)
        self._measured.setdefault(shared.spec.key, self.footprint([shared]))

    def forget_sizes(self) -> None:
        self._measured = {key: size for key, size in self._measured.items() if self._has(key)}

    def needed(self, specs: Collection[PoolSpec]) -> int:
        """The bytes that these would add."""
        return sum(self._estimate(spec) for spec in specs if not self.find(spec))

    def footprint(self, pools: Collection[SharedPool], beside: Collection[PoolSpec] = ()) -> int:
        """With cards, on the fullest of those that the specs `beside` them would use."""
        sizes = {one.spec: one.footprint(bool(self.card_bytes)) for one in pools}
        if not self.card_bytes:
            return sum(sizes.values())
        specs = beside if beside and all(spec.cards for spec in beside) else sizes
        return max(
            sum(size for spec, size in sizes.items() if not spec.cards or card in spec.cards)
            for card in {"", *(card for spec in specs for card in spec.cards)}
        )

    def _has(self, key: str) -> bool:
        return any(one.spec.key == key for one in self.all)

    def _estimate(self, spec: PoolSpec) -> int:
        return self._measured.get(spec.key) or spec.estimate(bool(self.card_bytes))
