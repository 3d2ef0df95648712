"""The Service as a kserve.Model."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from fastapi.responses import JSONResponse

from seqserve.api import v2_tensors
from seqserve.api.kserve_import import kserve
from seqserve.front import finish
from seqserve.front.loaded_model import LoadedModel
from seqserve.front.pipeline import Pipeline
from seqserve.front.pools import Stages
from seqserve.front.service import Service
from seqserve.front.streaming import Streamed
from seqserve.request import caller
from seqserve.request.errors import NotReadyError, RequestError
from seqserve.request.replies import InputToken, Predictions, Status
from seqserve.request.schema import Request
from seqserve.settings import Settings

Headers = dict[str, str] | None

# KServe passes nothing but the payload from `__call__` to `preprocess`.
_plan: ContextVar[Callable[[Request], Pipeline]] = ContextVar("plan")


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
        self.service = Service(self.settings)
        self.loaded = self.service.loaded
        self.max_instances = self.service.max_instances

    # One request

    async def __call__(
        self, body: Any, headers: Headers = None, **_: Any
    ) -> tuple[Any, dict[str, str]]:
        if isinstance(body, kserve.InferRequest):
            reply, reply_headers = await self(v2_tensors.to_body(body, self.max_instances), headers)
            return v2_tensors.to_response(body, reply["predictions"]), reply_headers
        request = self.service.parse(body)
        async with self.service.admit(request, (headers or {}).get(caller.HEADER)) as plan:
            token = _plan.set(plan)
            try:
                result: tuple[Any, dict[str, str]] = await super().__call__(request, headers)
            finally:
                _plan.reset(token)
            return result

    async def preprocess(self, payload: Request, headers: Headers = None) -> Pipeline:
        pipeline = _plan.get()(payload)
        await pipeline.prepare()
        return pipeline

    async def predict(self, payload: Pipeline, headers: Headers = None) -> Pipeline:
        await payload.generate()
        return payload

    async def postprocess(self, result: Pipeline, headers: Headers = None) -> Predictions:
        return finish.predictions(result)

    async def patiently(self, body: Any) -> list[dict[str, Any]]:
        """The predictions, for a caller who would sooner wait than be told to try again."""
        reply, _ = await self.service.patiently(lambda: self(body))
        predictions: list[dict[str, Any]] = reply["predictions"]
        return predictions

    async def stream(
        self,
        request: Request,
        stop: Sequence[str],
        on_pieces: Callable[[Streamed], None] = lambda _: None,
    ) -> Streamed:
        if stop:
            request = replace(request, parameters=request.parameters | {"stop": list(stop)})
        return await self.service.stream(request, on_pieces)

    async def tokenize(self, request: Request) -> list[InputToken]:
        return await self.service.tokenize(request)

    # What it tells about itself

    @property
    def stages(self) -> Stages:
        return self.service.model.stages

    @property
    def capacity(self) -> int:
        return self.service.capacity

    def check_ready(self) -> LoadedModel:
        return self.service.check_ready()

    async def healthy(self) -> bool:
        try:
            self.check_ready()
        except NotReadyError:
            return False
        return True

    def status(self) -> Status:
        return self.service.status()

    def get_input_types(self) -> list[dict[str, Any]]:
        return v2_tensors.metadata(("context", "question") if self.settings.genie else ("text",))

    def get_output_types(self) -> list[dict[str, Any]]:
        return v2_tensors.metadata(v2_tensors.OUTPUTS)

    # Its life

    def start(self) -> None:
        kserve.model_server.app.add_exception_handler(RequestError, _error_response)

    async def start_engine(self) -> None:
        await self.service.run()

    def stop(self) -> None:
        self.service.stop()

    async def __aenter__(self) -> "Predictor":
        await self.service.open(self.start_engine())
        return self

    async def __aexit__(self, *_: object) -> None:
        self.stop()
        await self.service.__aexit__()
