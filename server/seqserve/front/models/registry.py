"""The server's models by name: loaded on demand, unloaded when idle, and replaced on a reload.

A request keeps the model that it began with. So a model that is unloaded or replaced first takes no
new request, and is closed after its last.
"""

import asyncio
import contextlib
import gc
import logging
import time
from collections.abc import AsyncIterator, Coroutine
from typing import Any

from seqserve.contract.errors import StartError, one_line
from seqserve.front import metrics
from seqserve.front.models.abilities import Ability
from seqserve.front.models.budget import Budget, TooLargeError, only_used_by
from seqserve.front.models.entry import Entry
from seqserve.front.models.loaded_model import LoadedModel
from seqserve.front.models.loader import POLL_SECONDS, Loader, NobodyWaitsError
from seqserve.front.models.pools import Pools, SharedPool
from seqserve.request.errors import ForbiddenError, ModelUnavailableError, NotFoundError
from seqserve.settings import Settings
from seqserve.settings.listing import Listed, list_models
from seqserve.workers import linux

log = logging.getLogger(__name__)

NAMES_SHOWN = 20


class Registry:
    def __init__(self, settings: Settings) -> None:
        """Raises StartError."""
        self.settings = settings
        self.pools = Pools(self._lose)
        self.budget = Budget(self.pools, settings.max_model_memory)
        self.entries = {name: self._entry(name, own) for name, own in list_models(settings).items()}
        self.list_error = ""  # why the last reload could not read `models`
        self.failure: asyncio.Queue[StartError] = asyncio.Queue()  # of an essential model
        self._loader = Loader(self.pools, self.budget, lambda: self.entries.values(), self._evict)
        self._tasks: set[asyncio.Task[None]] = set()
        self._leaving: set[LoadedModel] = set()

    @property
    def first(self) -> Entry:
        return next(iter(self.entries.values()))

    def find(self, name: str | None) -> Entry:
        if name is None:
            return self.first
        if name not in self.entries:
            names = list(self.entries)
            listed = ", ".join(names[:NAMES_SHOWN]) + " and more" * (len(names) > NAMES_SHOWN)
            has = f"one, named {listed}" if len(names) == 1 else listed
            raise NotFoundError(
                f"No such model. This server has {has}.", [{"models": names[:NAMES_SHOWN]}]
            )
        return self.entries[name]

    @contextlib.asynccontextmanager
    async def use(self, entry: Entry) -> AsyncIterator[LoadedModel]:
        """Waits for any load. Raises RequestError."""
        entry.waiting += 1
        try:
            while (model := entry.model) is None:
                await self._wait_for_load(entry)
        finally:
            entry.waiting -= 1
        model.requests += 1
        try:
            yield model
        finally:
            model.requests -= 1
            model.last_used = time.monotonic()

    async def unload(self, entry: Entry) -> None:
        if entry.is_pinned:
            raise ForbiddenError(f"{entry.name} is preloaded, so it is never unloaded.")
        if entry.loading:
            await asyncio.wait([entry.loading])
        entry.is_closed = True
        await asyncio.shield(self._evict([entry]))

    async def start(self) -> None:
        """Loads the preloaded models, or else all in order while they fit. Raises StartError."""
        wanted = [entry for entry in self.entries.values() if entry.is_pinned]
        fills = self.settings.models is not None and self.settings.preload is None
        tried = []
        for entry in list(self.entries.values()) if fills else wanted:
            try:
                await self._load(entry, surveys=True)
            except NobodyWaitsError:  # the budget is full
                break
            tried.append(entry)
        if tried and all(entry.error for entry in tried):
            is_named = self.settings.models is not None
            raise StartError(f"{tried[0].name}: " * is_named + tried[0].error)

    async def reload(self) -> None:
        """Finds the models that were added, changed or removed."""
        self._loader.epoch += 1
        try:
            listed, self.list_error = await asyncio.to_thread(list_models, self.settings), ""
        except Exception as error:  # no fault of a file may end the models that serve
            self.list_error = str(error)
            return log.error("The models were not reloaded, so the old ones serve. %s", error)
        old = self.entries
        self.entries = {n: old.get(n) or self._entry(n, own) for n, own in listed.items()}
        self.pools.forget_sizes()
        for name in old.keys() - listed.keys():
            self._spawn(self._remove(old[name]))
        for name, entry in self.entries.items():
            entry.listed, entry.stages, entry.ability = listed[name], None, None
            entry.forgive()
            if name not in old:
                log.info("Added the model %s.", name)
        for entry in list(self.entries.values()):
            if entry.loading:
                await asyncio.wait([entry.loading])
            if entry.model:
                await self._replace(entry, entry.model)
            elif entry.is_pinned:
                await asyncio.wait([self._begin_load(entry)])
        if self.settings.models is not None:
            log.info("Reloaded the list: %d model(s).", len(self.entries))
        return None

    def trim(self) -> None:
        """Workers grow as their KV caches fill, and may then be over the budget together."""
        loaded = [entry for entry in self.entries.values() if entry.model]
        if len(loaded) > 1 and not self._loader.room.locked() and self.budget.lacking() > 0:
            self._evict(self.budget.victims((), loaded, idle_only=True))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        models = {entry.model for entry in self.entries.values() if entry.model} | self._leaving
        await asyncio.gather(*(model.stages.release() for model in models))
        await self.pools.supervisor.close()

    def _entry(self, name: str, listed: Listed) -> Entry:
        is_essential = self.settings.models is None and name == self.settings.model_name
        is_pinned = is_essential or name in (self.settings.preload or ())
        metrics.expect_requests(name)
        return Entry(name, listed, is_pinned, is_essential)

    # Loading

    async def _wait_for_load(self, entry: Entry) -> None:
        if self.entries.get(entry.name) is not entry and not entry.loading:
            raise NotFoundError(f"The model {entry.name} has been removed.")
        if time.monotonic() >= entry.retry_at or entry.loading:
            await asyncio.wait([entry.loading or self._begin_load(entry)])
        if entry.error and not entry.model:
            cause = entry.error if entry.is_too_large else "The server's log and /status say why"
            raise ModelUnavailableError(
                f"The model {entry.name} cannot be loaded. {cause}.", [{"model": entry.name}]
            )

    def _begin_load(self, entry: Entry) -> asyncio.Task[None]:
        async def load() -> None:
            try:
                await self._load(entry)
            except NobodyWaitsError:
                entry.error = ""
            finally:
                entry.loading = None

        entry.loading = self._spawn(load())
        return entry.loading

    async def _load(self, entry: Entry, surveys: bool = False) -> None:
        """A failure is noted in the entry."""
        try:
            model = await self._loader.build(entry, await self._loader.specs(entry), surveys)
        except NobodyWaitsError:
            raise
        except Exception as error:  # whatever a broken folder causes, it is that model's alone
            cause = str(error) if isinstance(error, StartError) else one_line(error)
            entry.fail(cause.rstrip("."), isinstance(error, TooLargeError))
            if not entry.is_essential:
                log.error("The model %s cannot be loaded. %s", entry.name, cause)
            return
        self._retire([entry.model] if entry.model else [])  # a reload may have ended meanwhile
        entry.model, entry.is_closed = model, False
        entry.forgive()
        if not entry.is_essential:
            log.info("Loaded the model %s in %.1f s.", entry.name, model.load_seconds)

    async def _replace(self, entry: Entry, old: LoadedModel) -> None:
        """The old one serves until the new one has passed a real inference."""
        entry.reload_error, is_same = "", False
        entry.ability = Ability.of(old)
        named = f" ({entry.name})" * (not entry.is_essential)
        try:
            specs = await self._loader.specs(entry)
            is_same = old.is_same(entry.listed.settings, specs)
            if is_same and not old.catalog:
                return log.info("The model%s has not changed, and has no catalog.", named)
            new = await self._loader.build(entry, specs, True)
        except NobodyWaitsError:
            return None  # it was unloaded meanwhile
        except Exception as error:
            if is_same and old.catalog:
                old.catalog["error"] = str(error)
            else:
                entry.reload_error = str(error)
            what = "catalog" if is_same else "model"
            return log.error(
                "The %s%s was not reloaded, so the old one serves. %s", what, named, error
            )
        if entry.is_closed:  # a caller unloaded it meanwhile
            return await asyncio.shield(self._retire([new]))
        for stage in new.stages.shared.keys() & old.stages.shared.keys():
            new.stages.shared[stage].pool.crashes = old.stages.shared[stage].pool.crashes
        replaced, entry.model = entry.model, new
        del old
        if replaced:
            retiring, replaced = self._retire([replaced]), None
            await asyncio.shield(retiring)
        if is_same and new.catalog:
            return log.info("Reloaded the catalog%s: %s entities.", named, new.catalog["entities"])
        return log.info("Reloaded the model%s: revision %s.", named, new.revision)

    # Unloading

    def _evict(self, entries: list[Entry]) -> asyncio.Task[None]:
        models = [entry.model for entry in entries if entry.model]
        for shared in only_used_by(models):
            shared.is_withdrawn = True  # or the next request for it would take it back
        for entry in entries:
            if entry.model:
                entry.model = None
                metrics.UNLOADS.labels(entry.name).inc()
                log.info("Unloading the model %s.", entry.name)
        return self._retire(models)

    async def _remove(self, entry: Entry) -> None:
        while entry.loading or entry.waiting:  # its callers are answered first
            await asyncio.sleep(POLL_SECONDS)
        models, entry.model = [entry.model] if entry.model else [], None
        log.info("Removed the model %s.", entry.name)
        self._retire(models)

    def _retire(self, models: list[LoadedModel]) -> asyncio.Task[None]:
        async def retire() -> None:
            if not models:
                return
            while any(model.requests for model in models):
                await asyncio.sleep(POLL_SECONDS)
            while models:
                await models[-1].stages.release()
                self._leaving.discard(models.pop())
            # A model that has gone is held by reference cycles, and then by the allocator.
            await asyncio.sleep(0.1)
            gc.collect()
            linux.return_free_memory()

        self._leaving.update(models)
        return self._spawn(retire())

    def _lose(self, shared: SharedPool) -> None:
        assert shared.failure is not None
        for entry in self.entries.values():
            if entry.model and entry.model.stages in shared.users:
                if entry.is_essential:
                    return self.failure.put_nowait(shared.failure)
                log.error("The model %s has failed. %s", entry.name, shared.failure)
                entry.fail(str(shared.failure))
                self._evict([entry])
        return shared.pool.jobs.close()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
