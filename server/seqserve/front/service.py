"""Answers requests, with no server around it. Every protocol leads here."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, Self, TypeVar, cast

from seqserve.contract.errors import StartError
from seqserve.front import finish, metrics
from seqserve.front.admission.queue import Admission, Ticket
from seqserve.front.annotate import annotate, find_mentions
from seqserve.front.count import count
from seqserve.front.generate import generate
from seqserve.front.models.entry import Entry
from seqserve.front.models.loaded_model import LoadedModel
from seqserve.front.models.registry import Registry
from seqserve.front.models.status import status_of
from seqserve.front.prepare import prepare, read
from seqserve.front.routing import Router
from seqserve.front.state import RequestState
from seqserve.front.streaming import Streamed, follow, stream
from seqserve.request.context import current_caller, current_stats
from seqserve.request.errors import (
    ForbiddenError,
    ModelUnavailableError,
    NotReadyError,
    OverloadedError,
    RequestError,
    invalid,
)
from seqserve.request.replies import Counts, InputToken, Prediction, Predictions, Status
from seqserve.request.schema import Request, parse_json, parse_request
from seqserve.settings import Settings
from seqserve.text.listing import list_tokens

T = TypeVar("T")

REVIEW_SECONDS = 0.25
_HOW_TO_USE = "In Python, use `async with Predictor(settings)`, or seqserve.load for plain calls."


class Service:
    """A request names its model, or gets the first."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.models = Registry(settings)
        self.router = Router(self)
        self.loaded = asyncio.Event()
        self.failure: StartError | None = None  # why it stopped, if its workers gave up
        self._admission = Admission(settings.max_queue)
        self._stopping = asyncio.Event()
        self._reloading = asyncio.Event()
        self._has_begun = self._has_ended = False

    # One request

    def parse(self, body: Any, model: str | None = None) -> Request:
        """A V1 body, as bytes or as their JSON."""
        body = parse_json(body) if isinstance(body, bytes) else body
        return replace(parse_request(body, self.max_instances(model)), model=model)

    async def predict(self, body: Any, model: str | None = None) -> Predictions:
        return await self.answer(self.parse(body, model))

    async def answer(self, request: Request) -> Predictions:
        async with self.admit(request) as state:
            await prepare(state)
            await annotate(state)
            await generate(state)
            return finish.predictions(state)

    async def answer_each(self, request: Request) -> list[Prediction | RequestError]:
        """Return each instance's prediction or error, so that a bad instance fails alone."""
        request = replace(request, parameters=request.parameters | {"on_error": "partial"})
        async with self.admit(request) as state:
            await prepare(state)
            await annotate(state)
            await generate(state)
            replies = finish.predictions(state)["predictions"]
            return [
                instance.error or cast(Prediction, reply)
                for instance, reply in zip(state.instances, replies, strict=True)
            ]

    async def stream(
        self, request: Request, on_pieces: Callable[[Streamed], None] = lambda _: None
    ) -> Streamed:
        """For one instance. `on_pieces` gets the result as it grows, or with beams at its end."""
        async with self.admit(request) as state:
            await prepare(state)
            await annotate(state)
            return await stream(state, on_pieces)

    async def follow(self, request: Request, on_text: Callable[[str], None]) -> Predictions:
        """For one instance. `on_text` gets each new part of its answer."""
        if len(request.instances) > 1:
            raise invalid("instances", "should be one, for a stream")
        async with self.admit(request) as state:
            await prepare(state)
            await annotate(state)
            await follow(state, on_text)
            return finish.predictions(state)

    async def count(self, request: Request) -> Counts:
        """What the gate makes of each instance. Nothing is generated."""
        request = replace(request, parameters=request.parameters | {"on_error": "partial"})
        async with self.admit(request) as state:
            if state.plan.handling.entities_only:
                raise invalid("parameters.entities_only", "has no token limit to count against")
            await prepare(state)
            if state.plan.gate.rules.writes_entities:
                await annotate(state)
            return Counts(counts=[await asyncio.to_thread(count, i) for i in state.instances])

    async def tokenize(self, request: Request) -> list[InputToken]:
        """What the model would get for one text, even if the gate would refuse it."""
        async with self.admit(request) as state:
            read(state)
            (instance,) = state.instances
            gate = instance.plan.gate
            if not state.model.settings.generates:
                raise invalid("inputs", "cannot be tokenized: this server has no generator")
            if instance.error:
                raise instance.error.copy()
            if gate.rules.writes_entities:
                await find_mentions(state)
            _, kept = await asyncio.to_thread(gate.fit, instance.fields, instance.mentions)
            sent = instance.fields["text"]
            return await asyncio.to_thread(list_tokens, gate.tokenizer, kept, sent)

    @asynccontextmanager
    async def admit(
        self, request: Request, caller: str | None = None
    ) -> AsyncIterator[RequestState]:
        """Starts the deadline, waits for the model, and plans the request on it."""
        current_stats().instances += len(request.instances)
        async with self.ticket(request, caller) as ticket, self.planned(request, ticket) as state:
            yield state

    @asynccontextmanager
    async def ticket(self, request: Request, caller: str | None = None) -> AsyncIterator[Ticket]:
        entry, stats = self.check_ready(request.model), current_stats()
        stats.model = entry.name
        limit = entry.settings.request_timeout
        timeout = min(request.parameters.get("request_timeout") or limit, limit)
        share = (entry.name, current_caller(caller))
        sizes = max(1, len(request.instances)), self.max_instances(entry.name)
        async with self._admission.admit(share, *sizes, timeout, limit) as ticket:
            yield ticket

    @asynccontextmanager
    async def planned(self, request: Request, ticket: Ticket) -> AsyncIterator[RequestState]:
        async with self.models.use(self.models.find(request.model or ticket.model)) as model:
            current_stats().revision = model.revision if model.engine else None
            yield RequestState(model, request, ticket, model.plan(request))

    async def retry_until_admitted(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """For a caller who would sooner wait than be told to try again."""
        while True:
            try:
                return await attempt()
            except (OverloadedError, NotReadyError):
                if self._stopping.is_set():
                    raise
            await asyncio.sleep(0.05)

    # Its models

    @property
    def model(self) -> LoadedModel:
        """The first, for a command that runs only that one."""
        model = self.models.first.model
        assert model is not None
        return model

    async def loaded_model(self, name: str | None) -> LoadedModel:
        """For what only a loaded model can tell, such as its limits."""
        if model := (entry := self.check_ready(name)).model:
            return model
        async with self.ticket(Request([], model=name)), self.models.use(entry) as model:
            return model

    async def control(self, name: str, loads: bool) -> None:
        """V2's load and unload."""
        if not self.settings.model_control or self.settings.models is None:
            raise ForbiddenError(
                "Loading and unloading need the settings models and model_control."
            )
        entry = self.check_ready(name)
        if loads:
            entry.forgive()
        await (self.loaded_model(name) if loads else self.models.unload(entry))

    def max_instances(self, name: str | None = None) -> int:
        return min(self.models.find(name).settings.max_instances, self.settings.max_queue)

    @property
    def capacity(self) -> int:
        """How many instances at a time keep the first model's workers full."""
        first = self.models.first
        workers = len(first.model.stages.devices) if first.model else 1
        return min(2 * first.settings.max_batch_size * workers, self.settings.max_queue)

    def check_ready(self, name: str | None = None) -> Entry:
        """Whether the server takes requests. One of several models may fail, and it still does."""
        entry = self.models.find(name)
        if self._has_ended:
            raise NotReadyError(
                f"This predictor has stopped, and cannot start again. {_HOW_TO_USE}"
            )
        if self._stopping.is_set():
            raise NotReadyError("The server is stopping. Try again.")
        if not self._has_begun:
            raise NotReadyError(f"The model is not loaded yet. {_HOW_TO_USE}")
        if not self.loaded.is_set():
            raise NotReadyError("The model is still loading. Try again shortly.")
        if entry.model and not entry.is_ready and (name or entry.is_essential):
            raise NotReadyError("A worker cannot start; the server's log says why. Try again.")
        return entry

    def check_model(self, name: str) -> None:
        """Whether a request to it would be answered, if need be after a load."""
        if not (entry := self.check_ready(name)).is_ready:
            raise ModelUnavailableError(f"The model {name} is not ready: it is {entry.state}.")

    def is_ready(self, name: str | None = None) -> bool:
        """With no name, the server."""
        try:
            return self.check_ready(name).is_ready or name is None
        except NotReadyError:
            return False

    def status(self, name: str | None = None) -> Status:
        models = {n: status_of(entry, self.models) for n, entry in self.models.entries.items()}
        own = models[self.models.find(name).name]
        return Status(**own, callers=self._admission.callers(), models=list(models.values()))

    # Its life

    async def run(self) -> None:
        """Load, serve until `stop`, then drain. Raises StartError if workers cannot start."""
        self._has_begun = True
        models, supervisor = self.models, self.models.pools.supervisor
        metrics.watch(
            lambda: [(e.name, e.state) for e in models.entries.values()], supervisor.pools
        )
        jobs = (self._serve, self._review, self._drain, self._fail, supervisor.watch)
        tasks = [asyncio.create_task(job()) for job in jobs]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        except StartError as error:
            self.failure = error
            raise
        finally:
            self._stopping.set()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await self.models.close()

    def stop(self) -> None:
        self._stopping.set()

    def reload(self) -> None:
        """Calls that come during a reload make one more."""
        self._reloading.set()

    async def open(self, running: Awaitable[None]) -> None:
        """Returns once it serves. `running` is a call of `run`."""
        self._running = asyncio.ensure_future(running)
        loaded = asyncio.create_task(self.loaded.wait())
        try:
            await asyncio.wait([self._running, loaded], return_when=asyncio.FIRST_COMPLETED)
        finally:
            if not loaded.done():
                loaded.cancel()
                await self.__aexit__()

    async def __aenter__(self) -> Self:
        await self.open(self.run())
        return self

    async def __aexit__(self, *_: object) -> None:
        self.stop()
        try:
            await self._running
        finally:
            self._has_ended = True

    async def _serve(self) -> None:
        await self.models.start()
        self.loaded.set()
        while await self._reloading.wait():
            self._reloading.clear()
            await self.models.reload()

    async def _fail(self) -> None:
        raise await self.models.failure.get()

    async def _review(self) -> None:
        await self.loaded.wait()
        while True:
            await asyncio.sleep(REVIEW_SECONDS)
            self._admission.review(self._is_disturbed)
            self.models.trim()

    def _is_disturbed(self, name: str) -> bool:
        """Whether its requests wait for a load or a failed worker, which says nothing of load."""
        entry = self.models.entries.get(name)
        if not entry or not entry.model:
            return True
        # Well before a queue has stood for long enough to be taken for overload.
        silence = min(entry.settings.request_timeout / 10, entry.settings.stall_timeout / 2)
        return any(pool.is_disturbed(silence) for pool in entry.model.stages.pools)

    async def _drain(self) -> None:
        await self._stopping.wait()
        await self._admission.idle.wait()  # every request has a deadline, so this ends
