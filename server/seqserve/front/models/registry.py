"""The server's models by name: loaded on demand, unloaded when idle, and replaced on a reload.

A request keeps the model that it began with. So a model that is unloaded or replaced is retired in
two steps: it takes no new request from then on, and it is closed when its last request has ended.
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
from seqserve.front.models.budget import Budget, TooLargeError, pools_used_only_by
from seqserve.front.models.entry import Entry
from seqserve.front.models.loaded_model import LoadedModel
from seqserve.front.models.loader import ROOM_POLL_SECONDS, Loader, NobodyWaitsError
from seqserve.front.models.pools import Pools, SharedPool
from seqserve.request.errors import ForbiddenError, ModelUnavailableError, NotFoundError
from seqserve.settings import Settings
from seqserve.settings.listing import ListedModel, list_models
from seqserve.workers import linux

log = logging.getLogger(__name__)

MAX_NAMES_SHOWN = 20  # in the error for an unknown name
COLLECTION_DELAY_SECONDS = 0.1  # for the last references to a retired model to go


class Registry:
    """Holds an entry for each name that the server answers to, and loads and unloads its model."""

    def __init__(self, settings: Settings) -> None:
        """List the models, and load none. Raises StartError."""
        self.settings = settings
        self.pools = Pools(settings, self._on_pool_failure)
        self.budget = Budget(self.pools, settings.max_model_memory)
        self.entries = {
            name: self._new_entry(name, listed) for name, listed in list_models(settings).items()
        }
        self.list_error = ""  # why the last reload could not read `models`
        self.failure: asyncio.Queue[StartError] = asyncio.Queue()  # of an essential model
        self._loader = Loader(self.pools, self.budget, lambda: self.entries.values(), self._evict)
        self._tasks: set[asyncio.Task[None]] = set()
        self._retiring: set[LoadedModel] = set()

    @property
    def first(self) -> Entry:
        """The entry for a request that names no model."""
        return next(iter(self.entries.values()))

    def find(self, name: str | None) -> Entry:
        """Return the entry of that name, or the first for None. Raises NotFoundError."""
        if name is None:
            return self.first
        if name in self.entries:
            return self.entries[name]
        names = list(self.entries)[:MAX_NAMES_SHOWN]
        available = ", ".join(names)
        if len(self.entries) == 1:
            available = f"one, named {available}"
        elif len(self.entries) > MAX_NAMES_SHOWN:
            available += " and more"
        raise NotFoundError(f"No such model. This server has {available}.", [{"models": names}])

    @contextlib.asynccontextmanager
    async def use(self, entry: Entry) -> AsyncIterator[LoadedModel]:
        """Load the entry's model if need be, and keep it open in the block. Raises RequestError."""
        entry.waiting += 1
        try:
            while entry.model is None:
                await self._wait_for_load(entry)
        finally:
            entry.waiting -= 1
        model = entry.model
        model.requests += 1
        try:
            yield model
        finally:
            model.requests -= 1
            model.last_used = time.monotonic()

    async def unload(self, entry: Entry) -> None:
        """Unload a model once its requests have ended. Raises ForbiddenError if it is pinned."""
        if entry.is_pinned:
            raise ForbiddenError(f"{entry.name} is preloaded, so it is never unloaded.")
        if entry.loading:
            await asyncio.wait([entry.loading])
        entry.is_closed = True
        await asyncio.shield(self._evict([entry]))

    async def start(self) -> None:
        """Load the pinned models or, with `models` and no `preload`, all in order while they fit.

        Raises StartError if every model that was tried has failed.
        """
        has_model_list = self.settings.models is not None
        if has_model_list and self.settings.preload is None:
            entries = list(self.entries.values())
        else:
            entries = [entry for entry in self.entries.values() if entry.is_pinned]
        tried = []
        for entry in entries:
            try:
                await self._load(entry, probes_pairs=True)
            except NobodyWaitsError:  # the budget is full
                break
            tried.append(entry)
        if tried and all(entry.error for entry in tried):
            first = tried[0]
            raise StartError(f"{first.name}: {first.error}" if has_model_list else first.error)

    async def reload(self) -> None:
        """Read the list of models again, and replace each loaded model that has changed.

        A failure is logged and shown in /status, and the old model goes on serving. The quarantine
        is emptied too, since whatever made an input fail may have been put right.
        """
        for pool in self.pools.supervisor.pools:
            pool.jobs.clear_quarantine()
        self._loader.epoch += 1
        try:
            listing = await asyncio.to_thread(list_models, self.settings)
        except Exception as error:  # no fault of a file may end the models that serve
            self.list_error = str(error)
            log.error("The models were not reloaded, so the old ones serve. %s", error)
            return
        self.list_error = ""
        self._update_entries(listing)
        for entry in list(self.entries.values()):
            if entry.loading:
                await asyncio.wait([entry.loading])
            if entry.model:
                await self._replace(entry, entry.model)
            elif entry.is_pinned:
                await asyncio.wait([self._begin_load(entry)])
        if self.settings.models is not None:
            log.info("Reloaded the list: %d model(s).", len(self.entries))

    def gauges(self) -> list[metrics.ModelGauges]:
        """Return what the metrics say of each model."""
        return [
            metrics.ModelGauges(
                name=entry.name,
                state=entry.state,
                revision=entry.model.revision if entry.model else None,
                has_failed_reload=bool(self.list_error) or entry.has_failed_reload,
            )
            for entry in self.entries.values()
        ]

    def trim(self) -> None:
        """Unload idle models if the workers have grown past the budget, as their KV caches fill."""
        loaded = [entry for entry in self.entries.values() if entry.model]
        if len(loaded) > 1 and not self._loader.room.locked() and self.budget.bytes_to_free() > 0:
            self._evict(self.budget.victims((), loaded, idle_only=True))

    async def close(self) -> None:
        """Cancel every load, and end every worker."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        models = {entry.model for entry in self.entries.values() if entry.model} | self._retiring
        await asyncio.gather(*(model.stages.release() for model in models))
        await self.pools.close()

    # The list of names

    def _new_entry(self, name: str, listed: ListedModel) -> Entry:
        is_essential = self.settings.models is None and name == self.settings.model_name
        is_pinned = is_essential or name in (self.settings.preload or ())
        metrics.expect_requests(name)
        return Entry(name, listed, is_pinned=is_pinned, is_essential=is_essential)

    def _update_entries(self, listing: dict[str, ListedModel]) -> None:
        """Add and remove entries to match `listing`, and clear what the others have cached."""
        old_entries = self.entries
        self.entries = {
            name: old_entries.get(name) or self._new_entry(name, listed)
            for name, listed in listing.items()
        }
        self.pools.forget_sizes()
        for name in old_entries.keys() - listing.keys():
            self._spawn(self._remove(old_entries[name]))
        for name, entry in self.entries.items():
            entry.listed = listing[name]
            entry.stages = None
            entry.pairs = None
            entry.reset_backoff()
            if name not in old_entries:
                log.info("Added the model %s.", name)

    # Loading

    async def _wait_for_load(self, entry: Entry) -> None:
        """Join or begin a load, unless a failure's back-off forbids it. Raises RequestError."""
        is_removed = self.entries.get(entry.name) is not entry
        if entry.loading:
            await asyncio.wait([entry.loading])
        elif is_removed:
            raise NotFoundError(f"The model {entry.name} has been removed.")
        elif time.monotonic() >= entry.retry_at:
            await asyncio.wait([self._begin_load(entry)])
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

    async def _load(self, entry: Entry, probes_pairs: bool = False) -> None:
        """Load the entry's model, or note in the entry why not. Raises only NobodyWaitsError."""
        try:
            specs = await self._loader.specs(entry)
            model = await self._loader.build(entry, specs, probes_pairs)
        except NobodyWaitsError:
            raise
        except Exception as error:  # whatever a broken folder causes, it is that model's alone
            cause = str(error) if isinstance(error, StartError) else one_line(error)
            entry.fail(cause.rstrip("."), is_too_large=isinstance(error, TooLargeError))
            if not entry.is_essential:
                log.error("The model %s cannot be loaded. %s", entry.name, cause)
            return
        if entry.model:  # a reload has given it one meanwhile
            self._retire([entry.model])
        entry.model, entry.reload_error = model, ""
        entry.is_closed = False
        entry.reset_backoff()
        if not entry.is_essential:
            seconds, revision = model.load_seconds, model.revision
            log.info(
                "Loaded the model %s in %.1f s. Its revision is %s.", entry.name, seconds, revision
            )

    async def _replace(self, entry: Entry, old: LoadedModel) -> None:
        """Reload a model or its catalog. `old` serves until the new one has passed an inference."""
        entry.pairs = old.translator.supported_pairs()
        name_suffix = "" if entry.is_essential else f" ({entry.name})"
        is_unchanged = False  # whether the model's own files and settings are as they were
        try:
            specs = await self._loader.specs(entry)
            is_unchanged = old.is_unchanged(entry.listed.settings, specs)
            if is_unchanged and not old.catalog:
                log.info("The model%s has not changed, and has no catalog.", name_suffix)
                entry.reload_error = ""
                return
            new = await self._loader.build(entry, specs, probes_pairs=True)
        except NobodyWaitsError:  # it was unloaded meanwhile
            return
        except Exception as error:
            if is_unchanged and old.catalog:
                old.catalog["error"], entry.reload_error = str(error), ""
            else:
                entry.reload_error = str(error)
            subject = ("catalog" if is_unchanged else "model") + name_suffix
            log.error("The %s was not reloaded, so the old one serves. %s", subject, error)
            return
        if entry.is_closed:  # a caller unloaded it meanwhile
            await asyncio.shield(self._retire([new]))
            return

        for stage in new.stages.shared.keys() & old.stages.shared.keys():
            new.stages.shared[stage].pool.crashes = old.stages.shared[stage].pool.crashes
        del old  # a reference from here would keep its memory from being freed when it retires
        retiring = self._retire([entry.model]) if entry.model else None
        entry.model, entry.reload_error = new, ""
        if retiring:
            await asyncio.shield(retiring)
        if is_unchanged and new.catalog:
            size = f"{new.catalog['entities']} entities"
            log.info(
                "Reloaded the catalog%s: %s. The revision is %s.", name_suffix, size, new.revision
            )
        else:
            log.info("Reloaded the model%s: revision %s.", name_suffix, new.revision)

    # Unloading

    def _evict(self, entries: list[Entry]) -> asyncio.Task[None]:
        """Take these entries' models out of service, and return the task that closes them."""
        models = [entry.model for entry in entries if entry.model]
        for shared in pools_used_only_by(models):
            shared.is_withdrawn = True  # or the next request for the model would take it back
        for entry in entries:
            if entry.model:
                entry.model = None
                metrics.UNLOADS.labels(entry.name).inc()
                log.info("Unloading the model %s.", entry.name)
        return self._retire(models)

    async def _remove(self, entry: Entry) -> None:
        """Retire the model of a name that has left the list."""
        while entry.loading or entry.waiting:  # its callers are answered first
            await asyncio.sleep(ROOM_POLL_SECONDS)
        log.info("Removed the model %s.", entry.name)
        if entry.model:
            self._retire([entry.model])
            entry.model = None

    def _retire(self, models: list[LoadedModel]) -> asyncio.Task[None]:
        """Return a task that closes `models` when their requests have ended.

        The task empties the list, so that the list does not keep them in memory.
        """

        async def close_when_unused() -> None:
            if not models:
                return
            while any(model.requests for model in models):
                await asyncio.sleep(ROOM_POLL_SECONDS)
            while models:
                await models[-1].stages.release()
                self._retiring.discard(models.pop())
            # A closed model's memory is still held by reference cycles, and then by the allocator.
            await asyncio.sleep(COLLECTION_DELAY_SECONDS)
            gc.collect()
            linux.return_free_memory()

        self._retiring.update(models)
        return self._spawn(close_when_unused())

    def _on_pool_failure(self, shared: SharedPool) -> None:
        """Fail the models of a pool that can get no worker. An essential one ends the server."""
        assert shared.failure is not None
        for entry in self.entries.values():
            if entry.model and entry.model.stages in shared.users:
                if entry.is_essential:
                    self.failure.put_nowait(shared.failure)
                    return
                log.error("The model %s has failed. %s", entry.name, shared.failure)
                entry.fail(str(shared.failure))
                self._evict([entry])
        shared.pool.jobs.close()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run `work` as a task that `close` cancels."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
