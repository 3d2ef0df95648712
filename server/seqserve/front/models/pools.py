"""The worker pools that models share, and the memory that each takes.

Models with the same weights and placement use one pool, and so one batch. A pool counts its users,
and closes when the last one releases it.
"""

import asyncio
import json
from collections.abc import Callable, Collection
from typing import Any

from seqserve.contract.devices import CUDA_CONTEXT_BYTES, is_cpu, ranks
from seqserve.contract.errors import StartError
from seqserve.formats.model_folder import fingerprint_files
from seqserve.formats.revision import WeightFiles
from seqserve.front import metrics
from seqserve.front.answer_cache import AnswerCache
from seqserve.front.models.card_memory import estimate_card_bytes
from seqserve.front.planning.constraint_trials import ConstraintTrials
from seqserve.settings import Settings
from seqserve.workers import linux
from seqserve.workers.helpers import Helper, HelperSpec
from seqserve.workers.launcher import StageSpec
from seqserve.workers.pool import Pool, PoolLimits
from seqserve.workers.supervisor import MIB, Supervisor
from seqserve.workers.worker import Slot

WORKER_BYTES = 12 * MIB  # the pages of its template that a fork comes to copy
PROCESS_BYTES = 40 * MIB  # a template and a worker, before any weights
# Bytes in memory for each byte of the weights' files, with the decoder's int8 copy for drafts.
_BYTES_PER_STORED_BYTE = {"int8": 0.35, "float16": 0.75, "bfloat16": 0.75}


class PoolSpec:
    """Describes the pool that one model needs for one of its stages.

    Specs with the same `key` can share a pool, if that pool has the adapters of each.
    """

    def __init__(self, stage: StageSpec, settings: Settings, epoch: int = 0) -> None:
        """`epoch` counts reloads. Each reads a catalog again, even if its files look the same."""
        self.stage = stage
        self.settings = settings
        self.limits = PoolLimits(
            jobs_per_worker=settings.max_batch_size,
            follows_cache="max_batch_size" not in settings.model_fields_set,
            stall_timeout=settings.stall_timeout,
            start_timeout=settings.start_timeout,
            max_worker_memory=settings.max_worker_memory,
            logs_exception_messages=settings.log_exception_messages,
        )
        # This is empty for `auto`, which means every card.
        self.cards = {card for group in settings.devices for card in ranks(group)} - {"auto"}

        config = dict(stage.config)
        adapters = config.pop("adapters", {})
        self.adapters = {name: (path, fingerprint_files([path])) for name, path in adapters.items()}
        weight_folders = [config[name] for name in ("folder", "merged") if config.get(name)]
        tokenizer_folders = [config["tokenizer"]] if config.get("tokenizer") else []
        self.weights = WeightFiles.of(weight_folders, config.get("checkpoint"))
        self.files = fingerprint_files(weight_folders + tokenizer_folders)

        placement = (settings.devices, settings.threads, settings.standby, vars(self.limits))
        has_catalog = config.get("catalog") or config.get("catalogs")
        catalog_version = epoch if has_catalog else 0
        self.key = json.dumps(
            [stage.factory, stage.python, config, placement, self.files, catalog_version]
        )

    def estimate_bytes(self, has_card: bool, card_has_bfloat16: bool) -> int:
        """Guess the pool's memory from the size of its files. `has_card`: the server uses a GPU."""
        stored_bytes = sum(path.stat().st_size for path in self.weights.paths)
        if has_card and not all(map(is_cpu, self.settings.devices)):
            folder = self.stage.config.get("folder")
            return estimate_card_bytes(stored_bytes, folder, self.settings, card_has_bfloat16)
        dtype = self.settings.dtype
        uses_kernels = self.settings.kernels != "off"
        if dtype in ("auto", "float32") and uses_kernels and self.weights.fit_in_16_bits:
            dtype = "float16"  # the kernels keep such weights in 16 bits
        return int(stored_bytes * _BYTES_PER_STORED_BYTE.get(dtype, 1)) + PROCESS_BYTES


class SharedPool:
    """A pool and its users. The first user loads and starts it, and the others wait for that."""

    facts: Any  # what the stage reported about itself, set by `load`
    threads: int  # for each worker, set by `start`

    def __init__(self, spec: PoolSpec, pool: Pool, observer: metrics.PoolMetrics) -> None:
        self.spec = spec
        self.pool = pool
        self.observer = observer
        self.users: set[object] = set()
        self.estimated_bytes = 0  # counted in its place until it has started
        self.is_withdrawn = False  # it takes no new user
        self.failure: StartError | None = None  # why it can no longer get a worker
        self.trials: ConstraintTrials | None = None
        self.cache_token = (
            object()
        )  # stands for it in the answer cache, which must not keep it alive
        self._loading: asyncio.Task[Any] | None = None
        self._starting: asyncio.Task[None] | None = None

    async def load(self) -> None:
        """Load the stage, unless another user has, and set `facts`. Raises StartError."""
        if not self._loading:
            self._loading = asyncio.create_task(self.pool.load())
        self.facts = await self._wait_for(self._loading)

    async def start(self, devices: list[str], threads: int) -> None:
        """Start the workers, unless another user has, and wait for them. Raises StartError."""
        if not self._starting:
            self.threads = threads
            standby = self.spec.settings.standby
            self._starting = asyncio.create_task(self.pool.start(devices, threads, standby))
        await self._wait_for(self._starting)

    async def stop(self) -> None:
        """Cancel any load or start that is under way, and end the helper for constraints."""
        tasks = [task for task in (self._loading, self._starting) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if self.trials:
            await self.trials.helper.close()

    def footprint(self, has_card: bool) -> int:
        """Return its bytes on each card if the server uses any, and otherwise on the host."""
        measured = self._bytes_per_card() if has_card else self._host_bytes()
        return measured if self.pool.has_started else max(measured, self.estimated_bytes)

    def _bytes_per_card(self) -> int:
        """A standby counts as large as the worker that it stands by, even before it is warm."""
        largest_by_slot: dict[Slot, int] = {}
        for worker in self.pool.workers:
            if not is_cpu(worker.slot.device):
                largest = max(largest_by_slot.get(worker.slot, 0), worker.device_bytes)
                largest_by_slot[worker.slot] = largest
        total = sum(
            (2 if slot.has_standby else 1) * (device_bytes + CUDA_CONTEXT_BYTES)
            for slot, device_bytes in largest_by_slot.items()
        )
        return total // max(1, len({slot.device for slot in largest_by_slot}))

    def _host_bytes(self) -> int:
        """Count the template's memory once, although every forked process reports it too."""
        template = self.pool.launcher.template
        template_bytes = linux.memory(template.pid).anonymous if template else 0
        total = template_bytes
        for worker in self.pool.workers:
            inherited_bytes = template_bytes * len(ranks(worker.slot.device))
            total += max(0, worker.memory().anonymous - inherited_bytes) + WORKER_BYTES
        return total

    async def _wait_for(self, task: asyncio.Task[Any]) -> Any:
        """Wait for a task that other users wait for too, so that leaving does not cancel it."""
        try:
            return await asyncio.shield(task)
        except StartError:
            self.is_withdrawn = True
            raise


class Pools:
    """All the server's pools, under one supervisor."""

    def __init__(self, settings: Settings, on_fatal: Callable[[SharedPool], None]) -> None:
        """`on_fatal` is called with a pool that has started, and can no longer get a worker."""
        self._settings = settings
        self._helpers: dict[str, Helper] = {}
        self.supervisor = Supervisor()
        self.answer_cache = AnswerCache(settings.answer_cache)
        self.all: list[SharedPool] = []
        # Applied to the stage of each new pool. Only the drill's private server replaces it, to
        # inject faults. No setting can.
        self.wrap_stage: Callable[[StageSpec], StageSpec] = lambda stage: stage
        self.card_bytes = 0  # the memory of the smallest card that a worker has used
        self._card_has_bfloat16 = False
        self._on_fatal = on_fatal
        self._measured_bytes: dict[str, int] = {}  # just after a load, by the spec's key

    def find(self, spec: PoolSpec) -> SharedPool | None:
        """Return an open pool that has the spec's weights and at least its adapters, if any."""
        for shared in self.all:
            has_adapters = all(
                shared.spec.adapters.get(name) == adapter for name, adapter in spec.adapters.items()
            )
            if shared.spec.key == spec.key and has_adapters and not shared.is_withdrawn:
                return shared
        return None

    def acquire(self, spec: PoolSpec, user: object) -> SharedPool:
        """Return a pool for `spec`, which stays open until `user` releases it. It may be new."""
        shared = self.find(spec) or self._create(spec)
        shared.users.add(user)
        return shared

    async def release(self, shared: SharedPool, user: object) -> None:
        """End `user`'s hold on a pool, and close the pool if that was the last."""
        if user not in shared.users:
            return
        shared.users.remove(user)
        if not shared.users:
            shared.is_withdrawn = True
            await shared.stop()
            await self.supervisor.remove(shared.pool)
            self.all.remove(shared)

    def helper(self, spec: HelperSpec) -> Helper:
        """Return the server's one helper of this name."""
        if spec.name not in self._helpers:
            self._helpers[spec.name] = self.new_helper(spec)
        return self._helpers[spec.name]

    async def close(self) -> None:
        """End every worker."""
        await asyncio.gather(*(helper.close() for helper in self._helpers.values()))
        await self.supervisor.close()

    def new_helper(self, spec: HelperSpec) -> Helper:
        """Return a helper under the same supervisor. It starts when it is first used."""
        limits = PoolLimits(
            jobs_per_worker=1,
            stall_timeout=self._settings.stall_timeout,
            start_timeout=self._settings.start_timeout,
            logs_exception_messages=self._settings.log_exception_messages,
            is_helper=True,
        )
        return Helper(self.supervisor, spec, limits, metrics.PoolMetrics("", spec.name))

    def measure(self, shared: SharedPool) -> None:
        """Record the size of a pool that has just started, for its next load, and of its cards."""
        card_sizes = [worker.report.card_bytes for worker in shared.pool.workers]
        self._card_has_bfloat16 |= any(worker.report.has_bfloat16 for worker in shared.pool.workers)
        card_sizes.append(self.card_bytes)
        self.card_bytes = min((size for size in card_sizes if size), default=0)
        self._measured_bytes.setdefault(shared.spec.key, self.footprint([shared]))

    def forget_sizes(self) -> None:
        """Forget the measured sizes of the pools that have closed."""
        keys = {shared.spec.key for shared in self.all}
        self._measured_bytes = {
            key: size for key, size in self._measured_bytes.items() if key in keys
        }

    def bytes_needed(self, specs: Collection[PoolSpec]) -> int:
        """Return the bytes that loading `specs` would add to the pools that are open."""
        return sum(self._expected_bytes(spec) for spec in specs if not self.find(spec))

    def footprint(self, pools: Collection[SharedPool], beside: Collection[PoolSpec] = ()) -> int:
        """Return the bytes that `pools` take on the host or, with GPUs, on the fullest card.

        If every spec in `beside` names its cards, only those cards are looked at.
        """
        has_card = bool(self.card_bytes)
        sizes = {shared.spec: shared.footprint(has_card) for shared in pools}
        if not has_card:
            return sum(sizes.values())

        def bytes_on(card: str) -> int:
            return sum(size for spec, size in sizes.items() if not spec.cards or card in spec.cards)

        names_cards = beside and all(spec.cards for spec in beside)
        cards = {""}  # stands for a card that no spec names, which holds only the pools on `auto`
        for spec in beside if names_cards else sizes:
            cards |= spec.cards
        return max(map(bytes_on, cards))

    def _create(self, spec: PoolSpec) -> SharedPool:
        def on_fatal(error: StartError) -> None:
            shared.failure = error
            shared.is_withdrawn = True
            self._on_fatal(shared)

        observer = metrics.PoolMetrics(spec.settings.model_name, spec.stage.name)
        pool = self.supervisor.add(self.wrap_stage(spec.stage), spec.limits, observer, on_fatal)
        shared = SharedPool(spec, pool, observer)
        shared.estimated_bytes = self._expected_bytes(spec)
        self.all.append(shared)
        return shared

    def _expected_bytes(self, spec: PoolSpec) -> int:
        measured = self._measured_bytes.get(spec.key)
        return measured or spec.estimate_bytes(bool(self.card_bytes), self._card_has_bfloat16)
