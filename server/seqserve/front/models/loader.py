"""Loads one model: finds its files, makes room for it, and sees it pass a real inference."""

import asyncio
import logging
from collections.abc import Callable, Iterable

from seqserve.contract.errors import StartError
from seqserve.front.models.budget import Budget
from seqserve.front.models.entry import Entry
from seqserve.front.models.loaded_model import LoadedModel
from seqserve.front.models.pools import Pools, PoolSpec
from seqserve.front.models.stage_specs import stage_specs, with_adapters_of
from seqserve.workers.linux import return_free_memory

log = logging.getLogger(__name__)

ROOM_POLL_SECONDS = 0.02  # while it waits for evicted models to go
MEMORY_POLL_SECONDS = 0.04  # while a model loads beside others


class NobodyWaitsError(Exception):
    """Loading a model would evict another, and no request wants it."""


class Loader:
    """Loads the registry's models within its memory budget."""

    def __init__(
        self,
        pools: Pools,
        budget: Budget,
        entries: Callable[[], Iterable[Entry]],
        evict: Callable[[list[Entry]], object],
    ) -> None:
        self.epoch = 0  # rises with each reload
        self.room = asyncio.Lock()  # so that the loads which need room get it in turn
        self._pools, self._budget, self._entries, self._evict = pools, budget, entries, evict

    async def specs(self, entry: Entry) -> list[PoolSpec]:
        """Return the pools that a model needs, after downloading its files. Raises StartError."""
        listed = entry.listed
        if listed.error:
            raise StartError(listed.error)
        stages = entry.stages or await stage_specs(listed.settings)
        if entry.listed is listed:  # a reload may have changed it meanwhile
            entry.stages = stages
        return [PoolSpec(stage, listed.settings, self.epoch) for stage in stages]

    async def build(self, entry: Entry, specs: list[PoolSpec], probes_pairs: bool) -> LoadedModel:
        """Return the loaded model. Raises StartError or NobodyWaitsError.

        A new generator also gets the adapters of the other names that will share its weights. If
        any of those fails to load, the model loads with only its own.
        """
        last = specs[-1]
        settings = last.settings
        if settings.generates and not self._pools.find(last):
            listed = (other_entry.listed for other_entry in self._entries())
            others = (listing.settings for listing in listed if not listing.error)
            shared_stage = await with_adapters_of(others, settings, last.stage)
            try:
                if shared_stage != last.stage:
                    shared_specs = [*specs[:-1], PoolSpec(shared_stage, settings)]
                    return await self._load(entry, specs, shared_specs, probes_pairs)
            except StartError as error:
                log.warning("%s loads without other names' adapters. %s", entry.name, error)
        return await self._load(entry, specs, specs, probes_pairs)

    async def _load(
        self, entry: Entry, own_specs: list[PoolSpec], specs: list[PoolSpec], probes_pairs: bool
    ) -> LoadedModel:
        staying = [kept for kept in self._entries() if kept.is_pinned or kept is entry]
        # A lone model with no budget set is simply tried, since nothing else could be harmed.
        is_budgeted = not entry.is_essential or self._budget.is_set_by_operator
        if is_budgeted:
            await self._make_room(entry, specs, staying)
        has_neighbours = bool(self._pools.all)
        if has_neighbours and not is_budgeted and not self._pools.card_bytes:
            self._budget.check_container(self._pools.bytes_needed(specs))
        model = entry.arriving = LoadedModel(own_specs[-1].settings, self._pools, own_specs, specs)
        loading = asyncio.create_task(model.load(probes_pairs))
        try:
            while not loading.done():
                await asyncio.wait([loading], timeout=MEMORY_POLL_SECONDS)
                if has_neighbours and not loading.done():
                    self._budget.check_container(0)  # it may be larger than its files suggest
            loading.result()
            for shared in model.stages.shared.values():
                if shared.failure:
                    raise shared.failure
            if is_budgeted:
                self._budget.check_size(specs, staying)
        except BaseException:
            loading.cancel()
            await asyncio.gather(loading, return_exceptions=True)
            await model.stages.release()
            raise
        finally:
            entry.arriving = None
        return_free_memory()
        entry.pairs = model.translator.supported_pairs() or entry.pairs
        return model

    async def _make_room(self, entry: Entry, specs: list[PoolSpec], staying: list[Entry]) -> None:
        """Evict models until these pools fit. Take the room before the next await."""
        self._budget.check_size(specs, staying)
        if not self._pools.bytes_needed(specs):
            return
        async with self.room:
            while self._budget.bytes_to_free(specs) > 0:
                self._budget.check_size(specs, staying)
                if not (entry.waiting or entry.is_pinned or entry.model):
                    raise NobodyWaitsError
                candidates = [candidate for candidate in self._entries() if candidate is not entry]
                self._evict(self._budget.victims(specs, candidates))
                await asyncio.sleep(ROOM_POLL_SECONDS)
