"""How much memory the models may take, and which to unload for another."""

import os
import time
from collections.abc import Collection

from seqserve.contract.errors import StartError
from seqserve.front.models.entry import Entry
from seqserve.front.models.loaded_model import LoadedModel
from seqserve.front.models.pools import Pools, PoolSpec, SharedPool
from seqserve.workers import linux
from seqserve.workers.supervisor import KILL_AT, MIB

DEFAULT_SHARE = 0.8  # of the container's memory or the card's
IDLE_SECONDS = 0.25  # a caller that sends one request after another pauses for less
# A model in demand stays for so many times its load's length, so at most a fifth of the time goes
# to loading when two alternate. A quarter of the deadline bounds the other's wait.
RESIDENCY, RESIDENCY_OF_DEADLINE = 4, 0.25


class TooLargeError(StartError):
    pass


class Budget:
    def __init__(self, pools: Pools, max_model_memory: int | None) -> None:
        self._pools, self._given, self.is_given = pools, max_model_memory, bool(max_model_memory)

    @property
    def limit(self) -> int:
        if self._given or self._pools.card_bytes:
            return self._given or int(DEFAULT_SHARE * self._pools.card_bytes)
        machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        whole = min(self._pools.supervisor.cgroup.memory_limit or machine, machine)
        return int(DEFAULT_SHARE * whole) - linux.memory(os.getpid())[1]

    def lacking(self, specs: Collection[PoolSpec] = ()) -> int:
        """The bytes to free before these are loaded. It is 0 or less where they fit."""
        return (
            self._pools.needed(specs) + self._pools.footprint(self._pools.all, specs) - self.limit
        )

    def check_size(self, specs: Collection[PoolSpec], staying: Collection[Entry]) -> None:
        """Raises TooLargeError if unloading every other model would not make room."""
        kept = {one for entry in staying if entry.model for one in _pools_of(entry.model)}
        own = set(filter(None, map(self._pools.find, specs))) - kept
        needed = self._pools.needed(specs) + self._pools.footprint(own)
        if needed and needed + (held := self._pools.footprint(kept, specs)) > self.limit:
            beside = f", of which {held // MIB} MiB must stay loaded" if held else ""
            raise TooLargeError(
                f"It needs about {needed // MIB} MiB, and max_model_memory is "
                f"{self.limit // MIB} MiB{beside}"
            )

    def check_container(self, needed: int) -> None:
        """The limit that the kernel enforces, whatever the budget says."""
        cgroup = self._pools.supervisor.cgroup
        if (limit := cgroup.memory_limit) and cgroup.memory_used() + needed > KILL_AT * limit:
            raise TooLargeError(f"The container's {limit // MIB} MiB have no room for both models")

    def victims(
        self, specs: Collection[PoolSpec], entries: Collection[Entry], idle_only: bool = False
    ) -> list[Entry]:
        """The least recently used that make room for `specs`. With none, wait and ask again."""
        wanted = set(filter(None, map(self._pools.find, specs)))
        leaving = [one for one in self._pools.all if one.is_withdrawn]
        room = self.limit - self._pools.needed(specs)

        def used(gone: Collection[LoadedModel]) -> int:
            freed = {*leaving, *only_used_by(gone)} - wanted
            return self._pools.footprint(set(self._pools.all) - freed, specs)

        # A pool is freed only when all the names that share it go.
        users: dict[SharedPool, dict[Entry, LoadedModel]] = {}
        for entry, model in ((entry, entry.model) for entry in entries if entry.model):
            for pool in set(_pools_of(model)) - wanted:
                users.setdefault(pool, {})[entry] = model
        chosen: dict[Entry, LoadedModel] = {}
        for group in sorted(users.values(), key=lambda own: -min(map(_idle, own.values()))):
            if used(chosen.values()) <= room:
                break
            may_go = all(_may_go(*pair, idle_only) for pair in group.items())
            if may_go and self._frees(group, specs):
                chosen |= group
        return list(chosen) if used(chosen.values()) <= room else []

    def _frees(self, group: dict[Entry, LoadedModel], specs: Collection[PoolSpec]) -> bool:
        """Not if it is on other cards."""
        return self._pools.footprint(set(only_used_by(group.values())), specs) > 0


def only_used_by(models: Collection[LoadedModel]) -> list[SharedPool]:
    users = {model.stages for model in models}
    return [one for model in models for one in _pools_of(model) if one.users <= users]


def _pools_of(model: LoadedModel) -> list[SharedPool]:
    return list(model.stages.shared.values())


def _idle(model: LoadedModel) -> float:
    return 0.0 if model.requests else time.monotonic() - model.last_used


def _may_go(entry: Entry, model: LoadedModel, idle_only: bool) -> bool:
    if entry.is_pinned or entry.waiting or entry.arriving:
        return False
    turn = min(
        RESIDENCY * model.load_seconds, RESIDENCY_OF_DEADLINE * model.settings.request_timeout
    )
    has_had_its_turn = not idle_only and time.monotonic() - model.loaded_at > turn
    return _idle(model) > IDLE_SECONDS or has_had_its_turn
