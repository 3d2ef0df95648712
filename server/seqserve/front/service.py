"""The service answers requests with its models, and needs no server around it.

Every protocol, the runner and the batch commands call it. It admits a request, waits for its model,
and hands it to the pipeline. It also owns the models' life, from their load to the last drain.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Self, TypeVar, cast

from seqserve.contract.errors import StartError
from seqserve.contract.training import TrainingPair
from seqserve.front import metrics
from seqserve.front.accounting import record_unanswered
from seqserve.front.admission.queue import Admission, Ticket
from seqserve.front.models.entry import Entry
from seqserve.front.models.loaded_model import LoadedModel
from seqserve.front.models.registry import Registry
from seqserve.front.models.status import helper_statuses, status_of
from seqserve.front.pipeline import Pipeline
from seqserve.front.state import RequestState
from seqserve.front.streaming import StreamedAnswer
from seqserve.port.language_pairs import SupportedPairs
from seqserve.request.context import current_caller, current_stats, is_background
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
from seqserve.translation.languages.traits import pairs_without_loading
from seqserve.translation.router import Router
from seqserve.workers.helpers import Helper, HelperSpec

T = TypeVar("T")

REVIEW_SECONDS = 0.25  # between two looks at the queue and at the models' memory
RETRY_SECONDS = 0.05
MIN_BACKGROUND_SECONDS = 60  # the deadline of a few sentences of a file, however short the setting
_HOW_TO_USE = "In Python, use `async with Predictor(settings)`, or seqserve.load for plain calls."

_is_in_hand: ContextVar[bool] = ContextVar("is_in_hand", default=False)  # see `delaying_drain`


class Service:
    """Serves a set of models. A request names its model, or gets the first.

    The methods that take a request raise RequestError.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.models = Registry(settings)
        self.router = Router(self)
        self.loaded = asyncio.Event()
        self.failure: StartError | None = None  # why it stopped, if its workers gave up
        self._admission = Admission(settings.max_queue)
        self._stopping = asyncio.Event()
        self._reloading = asyncio.Event()
        self._open_blocks = 0  # of `delaying_drain`
        self._has_begun = self._has_drained = self._has_ended = False

    # Answering a request

    def parse(self, body: Any, model: str | None = None) -> Request:
        """Return the request in a V1 body, which is bytes or the JSON that they hold."""
        body = parse_json(body) if isinstance(body, bytes) else body
        return replace(parse_request(body, self.max_instances(model)), model=model)

    async def predict(self, body: Any, model: str | None = None) -> Predictions:
        """Return the reply to a V1 body."""
        return await self.answer(self.parse(body, model))

    async def answer(self, request: Request) -> Predictions:
        """Return the reply to a request."""
        async with self._admitted_pipeline(request) as pipeline:
            await pipeline.run()
            return pipeline.predictions()

    async def answer_each(self, request: Request) -> list[Prediction | RequestError]:
        """Return each instance's prediction or error, so that a bad instance fails alone."""
        async with self._admitted_pipeline(_with_partial_errors(request)) as pipeline:
            await pipeline.run()
            replies = zip(pipeline.errors, pipeline.predictions()["predictions"], strict=True)
            return [error or cast(Prediction, reply) for error, reply in replies]

    async def stream_tokens(
        self, request: Request, on_update: Callable[[StreamedAnswer], None] = lambda _: None
    ) -> StreamedAnswer:
        """Answer one instance, and call `on_update` with the answer each time that it grows."""
        async with self._admitted_pipeline(request) as pipeline:
            return await pipeline.stream_tokens(on_update)

    async def stream_text(self, request: Request, on_text: Callable[[str], None]) -> Predictions:
        """Answer one instance, and call `on_text` with each new part of the answer's text."""
        if len(request.instances) > 1:
            raise invalid("instances", "should be one, for a stream")
        async with self._admitted_pipeline(request) as pipeline:
            return await pipeline.stream_text(on_text)

    async def count(self, request: Request) -> Counts:
        """Return what the gate makes of each instance, and generate nothing."""
        async with self._admitted_pipeline(_with_partial_errors(request)) as pipeline:
            return await pipeline.count()

    async def training_pairs(
        self, request: Request, targets: list[str]
    ) -> list[list[TrainingPair] | RequestError]:
        """Return the tokens of each instance and of its right answer, or the instance's error."""
        async with self._admitted_pipeline(_with_partial_errors(request)) as pipeline:
            return await pipeline.training_pairs(targets)

    async def tokenize(self, request: Request) -> list[InputToken]:
        """Return the tokens that the model would get for one text, even if they are too many."""
        async with self._admitted_pipeline(request) as pipeline:
            return await pipeline.tokenize()

    @asynccontextmanager
    async def admit(self, request: Request) -> AsyncIterator[Ticket]:
        """Give the request its places in the queue, and run the block under its deadline."""
        stats = current_stats()
        stats.instances += len(request.instances)
        entry = self.check_ready(request.model)
        stats.model = entry.name
        max_timeout = entry.settings.request_timeout
        if is_background():
            max_timeout = max(max_timeout, MIN_BACKGROUND_SECONDS)
        timeout = min(request.parameters.get("request_timeout") or max_timeout, max_timeout)
        share = (entry.name, current_caller())
        places, max_places = max(1, len(request.instances)), self.max_instances(entry.name)
        admission = self._admission.admit(
            share, places, max_places, timeout, max_timeout, _count_chars(request)
        )
        try:
            async with admission as ticket:
                yield ticket
        except BaseException as error:
            record_unanswered(len(request.instances), error)
            raise

    @contextmanager
    def delaying_drain(self) -> Iterator[None]:
        """Count the block as a request in hand: a drain waits for it, and still answers it."""
        self._open_blocks += 1
        token = _is_in_hand.set(True)
        try:
            yield
        finally:
            _is_in_hand.reset(token)
            self._open_blocks -= 1

    @asynccontextmanager
    async def pipeline(self, request: Request, ticket: Ticket) -> AsyncIterator[Pipeline]:
        """Wait for an admitted request's model, plan the request, and keep the model loaded."""
        async with self.models.use(self.models.find(request.model or ticket.model)) as model:
            stats = current_stats()
            if model.name == ticket.model:
                stats.revision = model.revision
            else:  # the second model of a translation through English
                stats.revision = f"{stats.revision},{model.revision}"
                self._admission.hand_over(ticket, model.name)
            plan, wrapper = model.plan(request)
            yield Pipeline(RequestState(model, request, ticket, plan, wrapper))

    @asynccontextmanager
    async def _admitted_pipeline(self, request: Request) -> AsyncIterator[Pipeline]:
        async with (
            self.admit(request) as ticket,
            self.pipeline(request, ticket) as pipeline,
        ):
            yield pipeline

    async def retry_until_admitted(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeat an attempt while the server is busy, for a caller who would sooner wait."""
        while True:
            try:
                return await attempt()
            except (OverloadedError, NotReadyError):
                if self._stopping.is_set():
                    raise
            await asyncio.sleep(RETRY_SECONDS)

    # The models

    @property
    def model(self) -> LoadedModel:
        """The first model, for a command that runs only that one."""
        model = self.models.first.model
        assert model is not None
        return model

    async def loaded_model(self, name: str | None) -> LoadedModel:
        """Return a model, after loading it if need be, for what only it can tell: its limits."""
        entry = self.check_ready(name)
        if entry.model:
            return entry.model
        async with self.admit(Request([], model=name)), self.models.use(entry) as model:
            return model

    async def control(self, name: str, loads: bool) -> None:
        """Load or unload a model, as V2's repository routes ask."""
        if not self.settings.model_control or self.settings.models is None:
            raise ForbiddenError(
                "Loading and unloading need the settings models and model_control."
            )
        entry = self.check_ready(name)
        if loads:
            entry.reset_backoff()
            await self.loaded_model(name)
        else:
            await self.models.unload(entry)

    def known_pairs(self) -> dict[str, SupportedPairs]:
        """Return the language pairs that are known without a load, with working models first."""
        entries = sorted(self.models.entries.values(), key=lambda entry: not entry.is_ready)
        for entry in entries:
            if entry.pairs is None and not entry.listed.error:
                entry.pairs = pairs_without_loading(entry.settings)
        return {entry.name: entry.pairs for entry in entries if entry.pairs}

    async def probe_pairs(self) -> dict[str, SupportedPairs]:
        """Return the pairs of every model. One whose files do not say is loaded and probed."""
        known = self.known_pairs()
        for entry in list(self.models.entries.values()):
            if entry.name not in known and entry.is_ready:
                with contextlib.suppress(ModelUnavailableError):  # the others still translate
                    request = Request([], model=entry.name)
                    async with self.admit(request), self.models.use(entry) as model:
                        await model.probe_pairs()
                        entry.pairs = model.translator.supported_pairs()
        return self.known_pairs()

    def helper(self, spec: HelperSpec) -> Helper:
        """Return the server's helper of this name, for work whose cost a caller decides."""
        return self.models.pools.helper(spec)

    def redacts(self, parameters: dict[str, Any]) -> bool:
        """Return whether any of its models would redact a request with these parameters."""
        return any(entry.settings.redacts(parameters) for entry in self.models.entries.values())

    def max_instances(self, name: str | None = None) -> int:
        """Return the most instances that one request to this model may have."""
        return min(self.models.find(name).settings.max_instances, self.settings.max_queue)

    @property
    def capacity(self) -> int:
        """How many instances at a time keep the first model's workers full."""
        first = self.models.first
        jobs = first.settings.max_batch_size
        if first.model:
            stages = first.model.stages
            jobs = stages.pools[-1].jobs.jobs_per_worker * len(stages.devices)
        return min(2 * jobs, self.settings.max_queue)

    def check_ready(self, name: str | None = None) -> Entry:
        """Return a model's entry. Raises RequestError if the service cannot take a request for it.

        With no name, a failed model does not count unless it is the only one.
        """
        entry = self.models.find(name)
        if self._has_ended:
            raise NotReadyError(
                f"This predictor has stopped, and cannot start again. {_HOW_TO_USE}"
            )
        if self._has_drained or (self._stopping.is_set() and not _is_in_hand.get()):
            raise NotReadyError("The server is stopping. Try again.")
        if not self._has_begun:
            raise NotReadyError(f"The model is not loaded yet. {_HOW_TO_USE}")
        if not self.loaded.is_set():
            raise NotReadyError("The model is still loading. Try again shortly.")
        if entry.model and not entry.is_ready and (name or entry.is_essential):
            failure = max(pool.start_failure for pool in entry.model.stages.pools)
            raise NotReadyError(f"The request was not run, since {failure}. Try again.")
        return entry

    def check_model(self, name: str) -> None:
        """Raise RequestError unless this model is ready, or could be loaded on demand."""
        entry = self.check_ready(name)
        if not entry.is_ready:
            raise ModelUnavailableError(f"The model {name} is not ready: it is {entry.state}.")

    def is_ready(self, name: str | None = None) -> bool:
        """Return whether this model is ready, or with no name whether the service is."""
        try:
            return self.check_ready(name).is_ready or name is None
        except NotReadyError:
            return False

    def status(self, name: str | None = None) -> Status:
        """Return what `/status` says: one model in full, with the callers and all the models."""
        statuses = {
            entry.name: status_of(entry, self.models) for entry in self.models.entries.values()
        }
        named = statuses[self.models.find(name).name]
        return Status(
            **named,
            callers=self._admission.callers(),
            helpers=helper_statuses(self.models),
            models=list(statuses.values()),
        )

    # Starting and stopping

    async def run(self) -> None:
        """Load, serve until `stop`, and then drain. Raises StartError if workers cannot start."""
        self._has_begun = True
        supervisor = self.models.pools.supervisor
        # The first of these to end, by a drain or by an error, ends them all.
        loops = (
            self._load_and_reload,
            self._review_regularly,
            self._drain_when_stopped,
            self._raise_fatal_failure,
            supervisor.watch,
        )
        tasks = [asyncio.create_task(loop()) for loop in loops]
        try:
            with metrics.watching(self.models.gauges, supervisor.pools):
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        except StartError as error:
            self.failure = error
            raise
        finally:
            self._stopping.set()
            self._has_drained = True
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await self.models.close()

    def stop(self) -> None:
        """Refuse new requests. `run` returns once those in hand are answered."""
        self._stopping.set()

    @property
    def is_stopping(self) -> bool:
        return self._stopping.is_set()

    def reload(self) -> None:
        """Look for changed models. Any number of calls during a reload cause one more."""
        self._reloading.set()

    async def open(self, running: Awaitable[None]) -> None:
        """Start `running`, which is a call of `run`, and return once the service serves."""
        self._running = asyncio.ensure_future(running)
        loaded = asyncio.create_task(self.loaded.wait())
        try:
            await asyncio.wait([self._running, loaded], return_when=asyncio.FIRST_COMPLETED)
        finally:
            if not loaded.done():
                loaded.cancel()
                await self.close()

    async def close(self) -> None:
        """Stop a service that was opened, and wait for its end. Raises what ended it."""
        self.stop()
        try:
            await self._running
        finally:
            self._has_ended = True

    async def __aenter__(self) -> Self:
        await self.open(self.run())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _load_and_reload(self) -> None:
        await self.models.start()
        self.loaded.set()
        while True:
            await self._reloading.wait()
            self._reloading.clear()
            await self.models.reload()

    async def _raise_fatal_failure(self) -> None:
        raise await self.models.failure.get()

    async def _review_regularly(self) -> None:
        await self.loaded.wait()
        while True:
            await asyncio.sleep(REVIEW_SECONDS)
            self._admission.review(self._is_disturbed)
            self.models.trim()

    def _is_disturbed(self, name: str) -> bool:
        """Return whether a model's requests wait for it to load, or for a failed worker."""
        entry = self.models.entries.get(name)
        if not entry or not entry.model:
            return True
        # A silent worker must be noticed well before its queue could be taken for overload.
        silence = min(entry.settings.request_timeout / 10, entry.settings.stall_timeout / 2)
        return any(pool.is_disturbed(silence) for pool in entry.model.stages.pools)

    async def _drain_when_stopped(self) -> None:
        await self._stopping.wait()
        # Every request has a deadline, so these waits end.
        while self._open_blocks:
            await asyncio.sleep(RETRY_SECONDS)
        await self._admission.idle.wait()


def _count_chars(request: Request) -> int:
    """Return the length of the request's distinct texts. Its instances are not checked yet."""
    texts: set[str] = set()
    for sent in request.instances:
        values = sent.values() if isinstance(sent, dict) else [sent]
        texts.update(value for value in values if isinstance(value, str))
    return sum(map(len, texts))


def _with_partial_errors(request: Request) -> Request:
    return replace(request, parameters=request.parameters | {"on_error": "partial"})
