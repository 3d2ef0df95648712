"""The kserve.Model that every protocol leads to."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from fastapi.responses import JSONResponse

from seqserve.api import v2_tensors
from seqserve.api.kserve_import import kserve
from seqserve.front.admission import Admission
from seqserve.front.pipeline import Pipeline
from seqserve.front.planner import ServedModel
from seqserve.front.pools import Stages
from seqserve.front.streaming import Streamed, stream
from seqserve.request.errors import NotReadyError, OverloadedError, RequestError
from seqserve.request.schema import Request, parse_json, parse_request
from seqserve.settings import Settings
from seqserve.workers import linux

Headers = dict[str, str] | None


def _error_response(_: object, error: RequestError) -> JSONResponse:
    return JSONResponse(error.body(), error.http_status, error.headers)


class Predictor(kserve.Model):  # type: ignore[misc]
    """Finds the entities in each instance and runs a seq2seq model on it, in worker processes.

    A ModelServer runs it. Without one, use `async with Predictor(settings) as predictor`, and
    `await predictor(body)` for the reply and its headers.
    """

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()
        super().__init__(self.settings.model_name)
        # KServe exits unless `ready` is true at once. `healthy` tells the truth.
        self.ready = self.engine = True
        self.stages = Stages(self.settings)
        self.loaded = asyncio.Event()
        self.max_instances = min(self.settings.max_instances, self.settings.max_queue)
        self._admission = Admission(self.settings.max_queue, self.settings.request_timeout)
        self._model: ServedModel | None = None
        self._stopping = asyncio.Event()

    # One request

    async def __call__(
        self, body: Any, headers: Headers = None, **_: Any
    ) -> tuple[Any, dict[str, str]]:
        if isinstance(body, kserve.InferRequest):
            reply, reply_headers = await self(v2_tensors.to_body(body, self.max_instances), headers)
            return v2_tensors.to_response(body, reply["predictions"]), reply_headers
        request = parse_request(
            parse_json(body) if isinstance(body, bytes) else body, self.max_instances
        )
        self.check_ready()
        async with self._admission.admit(len(request.instances)):
            result: tuple[Any, dict[str, str]] = await super().__call__(request, headers)
            return result

    async def patiently(self, body: Any) -> list[dict[str, Any]]:
        """The predictions, for a caller who would sooner wait than be told to try again."""
        while True:
            try:
                reply, _ = await self(body)
                predictions: list[dict[str, Any]] = reply["predictions"]
                return predictions
            except (OverloadedError, NotReadyError):
                if self._stopping.is_set():
                    raise
            await asyncio.sleep(0.05)

    async def stream(
        self,
        request: Request,
        stop: Sequence[str],
        on_pieces: Callable[[Streamed], None] = lambda _: None,
    ) -> Streamed:
        """For one instance and one beam. `on_pieces` gets the result whenever it may have grown."""
        self.check_ready()
        async with self._admission.admit(1):
            pipeline = await self.preprocess(request)
            return await stream(pipeline, self.stages.generator, stop, on_pieces)

    async def tokenize(self, request: Request) -> list[dict[str, Any]]:
        """What the model would get for one text, even if the gate would refuse it."""
        plan = self.check_ready().plan(request)
        async with self._admission.admit(1):
            pipeline = Pipeline(plan, request.instances, self.settings.max_input_chars)
            (item,) = pipeline.items
            if item.error:
                raise item.error.copy()
            if self.stages.annotator and plan.gate.rules.writes_entities:
                await pipeline.annotate(self.stages.annotator)
            return await pipeline.tokens(item)

    async def preprocess(self, payload: Request, headers: Headers = None) -> Pipeline:
        plan = self.check_ready().plan(payload)
        pipeline = Pipeline(plan, payload.instances, self.settings.max_input_chars)
        await pipeline.gate(pipeline.good)  # text that is already too long is never annotated
        if self.stages.annotator:
            await pipeline.annotate(self.stages.annotator)
            if plan.gate.rules.writes_entities:
                await pipeline.gate([item for item in pipeline.good if item.mentions])
        return pipeline

    async def predict(self, payload: Pipeline, headers: Headers = None) -> Pipeline:
        await payload.generate(self.stages.generator)
        return payload

    async def postprocess(self, result: Pipeline, headers: Headers = None) -> dict[str, Any]:
        return {"predictions": result.predictions()}

    # What it tells about itself

    @property
    def capacity(self) -> int:
        """How many instances at a time keep the workers full."""
        full = 2 * self.settings.max_batch_size * len(self.stages.devices)
        return min(full, self.settings.max_queue)

    def check_ready(self) -> ServedModel:
        if self._stopping.is_set():
            raise NotReadyError("The server is stopping. Try again.")
        if self._model is None:
            raise NotReadyError("The model is still loading. Try again shortly.")
        if not self.stages.supervisor.healthy:
            raise NotReadyError("A worker cannot start; the server's log says why. Try again.")
        return self._model

    async def healthy(self) -> bool:
        try:
            self.check_ready()
        except NotReadyError:
            return False
        return True

    def status(self) -> dict[str, Any]:
        limits = {
            name: value
            for name, value in self.settings
            if name.startswith("max_") or name.endswith("_timeout")
        }
        limits |= self._model.limits() if self._model else {}
        limits["max_worker_memory"] = self.stages.supervisor.max_worker_memory
        limits["threads"] = self.stages.threads or None
        engine = self._model and self._model.engine
        return {
            "model": self.name,
            "engine": engine,
            "limits": limits,
        } | self.stages.supervisor.status()

    def get_input_types(self) -> list[dict[str, Any]]:
        return v2_tensors.metadata(v2_tensors.INPUTS)

    def get_output_types(self) -> list[dict[str, Any]]:
        return v2_tensors.metadata(v2_tensors.OUTPUTS)

    # Its life

    def start(self) -> None:
        kserve.model_server.app.add_exception_handler(RequestError, _error_response)

    async def start_engine(self) -> None:
        """Load, serve until `stop`, then drain. Raises StartError if workers cannot start."""
        running = asyncio.create_task(self._run())
        stopped = asyncio.create_task(self._drained())
        try:
            done, _ = await asyncio.wait([running, stopped], return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            self._stopping.set()
            running.cancel()
            stopped.cancel()
            await asyncio.wait([running, stopped])
            await self.stages.supervisor.close()

    def stop(self) -> None:
        self._stopping.set()

    async def __aenter__(self) -> "Predictor":
        self._engine = asyncio.create_task(self.start_engine())
        loaded = asyncio.create_task(self.loaded.wait())
        try:
            await asyncio.wait([self._engine, loaded], return_when=asyncio.FIRST_COMPLETED)
        finally:
            if not loaded.done():
                loaded.cancel()
                await self.__aexit__()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.stop()
        await self._engine

    async def _run(self) -> None:
        facts = await self.stages.load()
        model = await asyncio.to_thread(ServedModel, self.settings, facts)
        await self.stages.start(facts.gpus)
        linux.return_free_memory()
        self._model = model
        self.loaded.set()
        await self.stages.supervisor.watch()

    async def _drained(self) -> None:
        await self._stopping.wait()
        await self._admission.idle.wait()  # every request has a deadline, so this ends
