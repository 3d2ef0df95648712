"""Answers requests on a loaded model, with no server around it. Every protocol leads here."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, Self, TypeVar

from seqserve.contract.start_error import StartError
from seqserve.front import finish, metrics
from seqserve.front.admission import Admission
from seqserve.front.counting import count
from seqserve.front.loaded_model import LoadedModel
from seqserve.front.pipeline import Pipeline
from seqserve.front.status import status_of
from seqserve.front.streaming import Streamed, follow, stream
from seqserve.request.caller import current_caller
from seqserve.request.errors import NotReadyError, OverloadedError, invalid
from seqserve.request.notes import current_notes
from seqserve.request.replies import Counts, InputToken, Predictions, Status
from seqserve.request.schema import Request, parse_json, parse_request
from seqserve.settings import Settings
from seqserve.text.listing import list_tokens

log = logging.getLogger(__name__)

T = TypeVar("T")

REVIEW_SECONDS = 0.25
_HOW_TO_USE = "In Python, use `async with Predictor(settings)`, or seqserve.load for plain calls."


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.model = LoadedModel(settings)
        self.loaded = asyncio.Event()
        self.max_instances: int = self.model.limits()["max_instances"]
        self._admission = Admission(
            settings.max_queue, settings.request_timeout, self.max_instances
        )
        self._stopping = asyncio.Event()
        self._reloading = asyncio.Event()
        self._has_begun = self._has_ended = False
        self._reload_error = ""
        self._in_use = Counter[LoadedModel]()  # by requests

    # One request: parse, plan, run, finish

    def parse(self, body: Any) -> Request:
        """A V1 body, as bytes or as their JSON."""
        body = parse_json(body) if isinstance(body, bytes) else body
        return parse_request(body, self.max_instances)

    async def predict(self, body: Any) -> Predictions:
        return await self.answer(self.parse(body))

    async def answer(self, request: Request) -> Predictions:
        async with self.admit(request) as plan:
            pipeline = plan(request)
            await pipeline.prepare()
            await pipeline.generate()
            return finish.predictions(pipeline)

    async def stream(self, request: Request, on_pieces: Callable[[Streamed], None]) -> Streamed:
        """For one instance. `on_pieces` gets the result as it grows, or with beams at its end."""
        async with self.admit(request) as plan:
            pipeline = plan(request)
            await pipeline.prepare()
            return await stream(pipeline, on_pieces)

    async def follow(self, request: Request, on_text: Callable[[str], None]) -> Predictions:
        """For one instance. `on_text` gets each new part of its answer."""
        if len(request.instances) > 1:
            raise invalid("instances", "should be one, for a stream")
        async with self.admit(request) as plan:
            pipeline = plan(request)
            await pipeline.prepare()
            await follow(pipeline, on_text)
            return finish.predictions(pipeline)

    async def count(self, request: Request) -> Counts:
        """What the gate makes of each instance. Nothing is generated."""
        request = replace(request, parameters=request.parameters | {"on_error": "partial"})
        async with self.admit(request) as plan:
            pipeline = plan(request)
            if pipeline.plan.handling.entities_only or not self.settings.generates:
                raise invalid("parameters.entities_only", "has no token limit to count against")
            await pipeline.prepare(needs_mentions=False)
            return Counts(counts=[await asyncio.to_thread(count, i) for i in pipeline.instances])

    async def tokenize(self, request: Request) -> list[InputToken]:
        """What the model would get for one text, even if the gate would refuse it."""
        async with self.admit(request) as plan:
            pipeline = plan(request)
            (instance,) = pipeline.instances
            gate = instance.plan.gate
            if not self.settings.generates:
                raise invalid("inputs", "cannot be tokenized: this server has no generator")
            if instance.error:
                raise instance.error.copy()
            if gate.rules.writes_entities:
                await pipeline.annotate()
            _, kept = await asyncio.to_thread(gate.fit, instance.fields, instance.mentions)
            sent = instance.fields["text"]
            return await asyncio.to_thread(list_tokens, gate.tokenizer, kept, sent)

    @asynccontextmanager
    async def admit(
        self, request: Request, caller: str | None = None
    ) -> AsyncIterator[Callable[[Request], Pipeline]]:
        """Starts the deadline. Gives the function that plans it on the model that serves now."""
        model = self.check_ready()
        timeout = model.planner.handling(request).request_timeout
        caller = current_caller(caller)
        notes = current_notes()
        notes.instances += len(request.instances)
        async with self._admission.admit(caller, len(request.instances), timeout) as ticket:
            notes.revision = model.revision if model.engine else None
            self._in_use[model] += 1
            try:
                yield lambda request: Pipeline(model, request, ticket)
            finally:
                self._in_use -= Counter([model])

    async def patiently(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """For a caller who would sooner wait than be told to try again."""
        while True:
            try:
                return await attempt()
            except (OverloadedError, NotReadyError):
                if self._stopping.is_set():
                    raise
            await asyncio.sleep(0.05)

    # What it tells about itself

    @property
    def capacity(self) -> int:
        """How many instances at a time keep the workers full."""
        full = 2 * self.settings.max_batch_size * len(self.model.stages.devices)
        return min(full, self.settings.max_queue)

    def check_ready(self) -> LoadedModel:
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
        if not self.model.stages.supervisor.healthy:
            raise NotReadyError("A worker cannot start; the server's log says why. Try again.")
        return self.model

    def status(self) -> Status:
        status = status_of(self.model, self._admission.callers())
        if self._reload_error:
            status["reload_error"] = self._reload_error
        return status

    # Its life

    async def run(self) -> None:
        """Load, serve until `stop`, then drain. Raises StartError if workers cannot start."""
        self._has_begun = True
        jobs = (self._serve, self._review, self._drain)
        tasks = [asyncio.create_task(job()) for job in jobs]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            self._stopping.set()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await self.model.close()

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
        self._report_on(self.model)
        await self.model.load()
        self.loaded.set()
        try:
            async with asyncio.TaskGroup() as group:
                watching = group.create_task(self.model.watch())
                while await self._reloading.wait():
                    self._reloading.clear()
                    if new := await self._load_again():
                        old, self.model = self.model, new
                        was_watching, watching = watching, group.create_task(new.watch())
                        await self._retire(old, was_watching)
        except* StartError as errors:
            raise errors.exceptions[0] from None

    async def _load_again(self) -> LoadedModel | None:
        """A new model, if its files have changed and it passes a real inference."""
        self._reload_error = ""
        try:
            if await self.model.has_changed():
                return await self.model.successor()
            await self.model.reload_catalog()
        except (StartError, OSError) as error:
            self._reload_error = str(error)
            log.error("The model was not reloaded, so the old one serves. %s", error)
        return None

    async def _retire(self, old: LoadedModel, watching: asyncio.Task[None]) -> None:
        self._report_on(self.model)
        try:
            while self._in_use[old]:
                await asyncio.sleep(0.05)
        finally:
            watching.cancel()
            await old.close()
        log.info("Reloaded the model: revision %s.", self.model.revision)

    def _report_on(self, model: LoadedModel) -> None:
        stages = ["annotate"] * (self.settings.annotator != "none")
        metrics.watch(model.stages.supervisor, stages + ["generate"] * self.settings.generates)

    async def _review(self) -> None:
        await self.loaded.wait()
        # Well before a queue has stood for long enough to be taken for overload.
        silence = min(self.settings.request_timeout / 10, self.settings.stall_timeout / 2)
        while True:
            await asyncio.sleep(REVIEW_SECONDS)
            stages = self.model.stages
            self._admission.review(stages.running(), stages.supervisor.is_disturbed(silence))

    async def _drain(self) -> None:
        await self._stopping.wait()
        await self._admission.idle.wait()  # every request has a deadline, so this ends
