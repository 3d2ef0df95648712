"""One load: its files are found, room is made for it, and it passes a real inference."""

import asyncio
import logging
from collections.abc import Callable, Iterable

from seqserve.contract.errors import StartError
from seqserve.front.models.abilities import Ability
from seqserve.front.models.budget import Budget
from seqserve.front.models.entry import Entry
from seqserve.front.models.loaded_model import LoadedModel
from seqserve.front.models.pools import Pools, PoolSpec
from seqserve.front.models.stage_specs import stage_specs, with_adapters_of
from seqserve.workers.linux import return_free_memory

log = logging.getLogger(__name__)

POLL_SECONDS = 0.02


class NobodyWaitsError(Exception):
    """It would have to evict another model, and no request wants it."""


class Loader:
    def __init__(
        self,
        pools: Pools,
        budget: Budget,
        entries: Callable[[], Iterable[Entry]],
        evict: Callable[[list[Entry]], object],
    ) -> None:
        self.epoch = 0  # it rises with each reload
        self.room = asyncio.Lock()  # so that loads which need room get it in turn
        self._pools, self._budget, self._entries, self._evict = pools, budget, entries, evict

    async def specs(self, entry: Entry) -> list[PoolSpec]:
        listed = entry.listed
        settings, error = listed
        if error:
            raise StartError(error)
        stages = entry.stages or await stage_specs(settings)
        if entry.listed is listed:  # a reload may have changed it meanwhile
            entry.stages = stages
        return [PoolSpec(stage, settings, self.epoch) for stage in stages]

    async def build(self, entry: Entry, specs: list[PoolSpec], surveys: bool) -> LoadedModel:
        """With the adapters of the names that will share its weights, if they all load."""
        settings, last = specs[-1].settings, specs[-1]
        if settings.generates and not self._pools.find(last):
            others = (one.listed.settings for one in self._entries() if not one.listed.error)
            stage = await with_adapters_of(others, settings, last.stage)
            try:
                if stage != last.stage:
                    wider = [*specs[:-1], PoolSpec(stage, settings)]
                    return await self._arrive(entry, specs, wider, surveys)
            except StartError as error:
                log.warning("%s loads without other names' adapters. %s", entry.name, error)
        return await self._arrive(entry, specs, specs, surveys)

    async def _arrive(
        self, entry: Entry, own: list[PoolSpec], specs: list[PoolSpec], surveys: bool
    ) -> LoadedModel:
        """`specs` may have more adapters than its `own`."""
        staying = [one for one in self._entries() if one.is_pinned or one is entry]
        # A lone model is simply tried, as nothing else could be harmed.
        is_bounded = not entry.is_essential or self._budget.is_given
        if is_bounded:
            await self._make_room(entry, specs, staying)
        is_beside = bool(self._pools.all)
        if is_beside and not is_bounded and not self._pools.card_bytes:
            self._budget.check_container(self._pools.needed(specs))
        model = entry.arriving = LoadedModel(own[-1].settings, self._pools, own, specs)
        loading = asyncio.create_task(model.load(surveys))
        try:
            while not (await asyncio.wait([loading], timeout=2 * POLL_SECONDS))[0]:
                if is_beside:
                    self._budget.check_container(0)  # it may be larger than its files say
            loading.result()
            if failure := next(
                (p.failure for p in model.stages.shared.values() if p.failure), None
            ):
                raise failure
            if is_bounded:
                self._budget.check_size(specs, staying)
        except BaseException:
            loading.cancel()
            await asyncio.gather(loading, return_exceptions=True)
            await model.stages.release()
            raise
        finally:
            entry.arriving = None
        return_free_memory()
        entry.ability = Ability.of(model) or entry.ability
        return model

    async def _make_room(self, entry: Entry, specs: list[PoolSpec], staying: list[Entry]) -> None:
        """The caller must take the room before it next awaits."""
        self._budget.check_size(specs, staying)
        if not self._pools.needed(specs):
            return
        async with self.room:
            while self._budget.lacking(specs) > 0:
                self._budget.check_size(specs, staying)
                if not (entry.waiting or entry.is_pinned or entry.model):
                    raise NobodyWaitsError
                others = [one for one in self._entries() if one is not entry]
                self._evict(self._budget.victims(specs, others))
                await asyncio.sleep(POLL_SECONDS)
