"""The models' memory budget: whether another model fits, and which to unload so that it does.

The budget is of GPU memory once any worker has used a GPU, and otherwise of the host's memory.
"""

import os
import time
from collections.abc import Collection

from seqserve.contract.errors import StartError
from seqserve.front.models.entry import Entry
from seqserve.front.models.loaded_model import LoadedModel
from seqserve.front.models.pools import Pools, PoolSpec, SharedPool
from seqserve.workers import linux
from seqserve.workers.supervisor import KILL_AT_FRACTION, MIB

DEFAULT_FRACTION = 0.8  # of the container's memory or the card's
IDLE_SECONDS = 0.25  # a caller that sends one request after another pauses for less
# A model in demand stays loaded for this many times as long as its load took. When two models
# alternate, at most a fifth of the time then goes to loading.
RESIDENCY_IN_LOAD_TIMES = 4
# It stays for no more than this part of request_timeout, which bounds the other model's wait.
MAX_RESIDENCY_OF_TIMEOUT = 0.25


class TooLargeError(StartError):
    """The model does not fit in the memory that it may use."""


class Budget:
    """Compares the pools' memory with `max_model_memory`. It loads and unloads nothing itself."""

    def __init__(self, pools: Pools, max_model_memory: int | None) -> None:
        self.is_set_by_operator = bool(max_model_memory)  # the operator set the limit
        self._pools = pools
        self._max_model_memory = max_model_memory

    @property
    def limit(self) -> int:
        """The bytes that all models may take together."""
        if self._max_model_memory:
            return self._max_model_memory
        if self._pools.card_bytes:
            return int(DEFAULT_FRACTION * self._pools.card_bytes)
        machine_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        container_bytes = self._pools.supervisor.cgroup.memory_limit or machine_bytes
        front_bytes = linux.memory(os.getpid()).anonymous
        return int(DEFAULT_FRACTION * min(container_bytes, machine_bytes)) - front_bytes

    def bytes_to_free(self, specs: Collection[PoolSpec] = ()) -> int:
        """Return the bytes to free before `specs` are loaded, which is 0 or less if they fit."""
        needed = self._pools.bytes_needed(specs)
        in_use = self._pools.footprint(self._pools.all, beside=specs)
        return needed + in_use - self.limit

    def check_size(self, specs: Collection[PoolSpec], staying: Collection[Entry]) -> None:
        """Raise TooLargeError if `specs` would not fit with only the `staying` models loaded."""
        staying_pools = {
            pool for entry in staying if entry.model for pool in _pools_of(entry.model)
        }
        reused_pools = self._existing_pools(specs) - staying_pools
        needed = self._pools.bytes_needed(specs) + self._pools.footprint(reused_pools)
        if not needed:
            return
        staying_bytes = self._pools.footprint(staying_pools, beside=specs)
        if needed + staying_bytes > self.limit:
            message = (
                f"It needs about {needed // MIB} MiB, and max_model_memory is "
                f"{self.limit // MIB} MiB"
            )
            if staying_bytes:
                message += f", of which {staying_bytes // MIB} MiB must stay loaded"
            raise TooLargeError(message)

    def check_container(self, needed: int) -> None:
        """Raise TooLargeError if `needed` more bytes would bring the container near its limit.

        The kernel enforces that limit, whatever the budget says.
        """
        cgroup = self._pools.supervisor.cgroup
        limit = cgroup.memory_limit
        if limit and cgroup.memory_used() + needed > KILL_AT_FRACTION * limit:
            raise TooLargeError(f"The container's {limit // MIB} MiB have no room for both models")

    def victims(
        self, specs: Collection[PoolSpec], entries: Collection[Entry], idle_only: bool = False
    ) -> list[Entry]:
        """Return the least recently used `entries` whose unloading makes room for `specs`.

        The list is empty if no choice makes enough room yet. The caller can wait and ask again.
        With `idle_only`, a model in demand is never chosen, however long it has been loaded.
        """
        reused_pools = self._existing_pools(specs)
        closing_pools = {pool for pool in self._pools.all if pool.is_withdrawn}
        room = self.limit - self._pools.bytes_needed(specs)

        def fits_without(models: Collection[LoadedModel]) -> bool:
            freed_pools = closing_pools.union(pools_used_only_by(models)) - reused_pools
            remaining_pools = set(self._pools.all) - freed_pools
            return self._pools.footprint(remaining_pools, beside=specs) <= room

        victims: dict[Entry, LoadedModel] = {}
        for sharers in _sharers_by_idle_time(entries, except_pools=reused_pools):
            if fits_without(victims.values()):
                break
            may_unload = all(
                _may_unload(entry, model, idle_only) for entry, model in sharers.items()
            )
            if may_unload and self._unloading_helps(sharers.values(), specs):
                victims |= sharers
        return list(victims) if fits_without(victims.values()) else []

    def _existing_pools(self, specs: Collection[PoolSpec]) -> set[SharedPool]:
        return {pool for spec in specs if (pool := self._pools.find(spec))}

    def _unloading_helps(
        self, models: Collection[LoadedModel], specs: Collection[PoolSpec]
    ) -> bool:
        """Unloading does not help if, for example, the models are on other cards than `specs`."""
        return self._pools.footprint(set(pools_used_only_by(models)), beside=specs) > 0


def pools_used_only_by(models: Collection[LoadedModel]) -> list[SharedPool]:
    """Return the pools that would close if all of `models` were unloaded."""
    users = {model.stages for model in models}
    return [pool for model in models for pool in _pools_of(model) if pool.users <= users]


def _pools_of(model: LoadedModel) -> list[SharedPool]:
    return list(model.stages.shared.values())


def _sharers_by_idle_time(
    entries: Collection[Entry], except_pools: set[SharedPool]
) -> list[dict[Entry, LoadedModel]]:
    """Group the loaded entries by each pool that they use, with the longest idle group first.

    A pool is freed only when all the names that share it are unloaded.
    """
    sharers_by_pool: dict[SharedPool, dict[Entry, LoadedModel]] = {}
    for entry in entries:
        if entry.model:
            for pool in set(_pools_of(entry.model)) - except_pools:
                sharers_by_pool.setdefault(pool, {})[entry] = entry.model
    return sorted(
        sharers_by_pool.values(),
        key=lambda sharers: min(map(_idle_seconds, sharers.values())),
        reverse=True,
    )


def _idle_seconds(model: LoadedModel) -> float:
    return 0.0 if model.requests else time.monotonic() - model.last_used


def _may_unload(entry: Entry, model: LoadedModel, idle_only: bool) -> bool:
    if entry.is_pinned or entry.waiting or entry.arriving:
        return False
    if _idle_seconds(model) > IDLE_SECONDS:
        return True
    if idle_only:
        return False
    residency = min(
        RESIDENCY_IN_LOAD_TIMES * model.load_seconds,
        MAX_RESIDENCY_OF_TIMEOUT * model.settings.request_timeout,
    )
    return time.monotonic() - model.loaded_at > residency
