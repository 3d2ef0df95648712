"""One of the Service's models as a kserve.Model."""

from functools import lru_cache
from typing import Any, Self

from fastapi.responses import JSONResponse

from seqserve.api.kserve import v2_tensors
from seqserve.api.kserve.sdk import kserve
from seqserve.front import finish
from seqserve.front.annotate import annotate
from seqserve.front.generate import generate
from seqserve.front.prepare import prepare
from seqserve.front.service import Service
from seqserve.front.state import RequestState
from seqserve.request.context import CALLER_HEADER
from seqserve.request.errors import RequestError
from seqserve.request.replies import Predictions
from seqserve.settings import Settings

Headers = dict[str, str] | None


def _error_response(_: object, error: RequestError) -> JSONResponse:
    return JSONResponse(error.body(), error.http_status, error.headers)


class Predictor(kserve.Model):  # type: ignore[misc]
    """Finds the entities in each instance and runs a seq2seq model on it, in worker processes.

    A ModelServer runs it. Without one, use `async with Predictor(settings) as predictor`, and
    `await predictor(body)` for the reply and its headers.
    """

    def __init__(self, settings: Settings | None = None) -> None:
        service = Service(settings or Settings())
        self._serve(service, service.models.first.name)

    @classmethod
    @lru_cache(1024)
    def of(cls, service: Service, name: str) -> Self:
        """For a service that something else runs."""
        predictor = cls.__new__(cls)
        predictor._serve(service, name)
        return predictor

    def _serve(self, service: Service, name: str) -> None:
        super().__init__(name)
        # KServe exits unless `ready` is true at once. `healthy` tells the truth.
        self.ready = self.engine = True
        self.settings = service.settings
        self._service = service

    async def __call__(
        self, body: Any, headers: Headers = None, **_: Any
    ) -> tuple[Any, dict[str, str]]:
        service = self._service
        if isinstance(body, kserve.InferRequest):
            sent = v2_tensors.to_body(body, service.max_instances(self.name))
            reply, reply_headers = await self(sent, headers)
            return v2_tensors.to_response(body, reply["predictions"]), reply_headers
        caller = (headers or {}).get(CALLER_HEADER)
        async with service.admit(service.parse(body, self.name), caller) as state:
            result: tuple[Any, dict[str, str]] = await super().__call__(state, headers)
            return result

    async def preprocess(self, payload: RequestState, headers: Headers = None) -> RequestState:
        await prepare(payload)
        await annotate(payload)
        return payload

    async def predict(self, payload: RequestState, headers: Headers = None) -> RequestState:
        await generate(payload)
        return payload

    async def postprocess(self, result: RequestState, headers: Headers = None) -> Predictions:
        return finish.predictions(result)

    async def healthy(self) -> bool:
        return self._service.is_ready(self.name)

    def get_input_types(self) -> list[dict[str, Any]]:
        is_genies = self._service.models.find(self.name).settings.genie
        return v2_tensors.metadata(("context", "question") if is_genies else ("text",))

    def get_output_types(self) -> list[dict[str, Any]]:
        return v2_tensors.metadata(v2_tensors.OUTPUTS)

    def start(self) -> None:
        kserve.model_server.app.add_exception_handler(RequestError, _error_response)

    async def start_engine(self) -> None:
        await self._service.run()

    def stop(self) -> None:
        self._service.stop()

    async def __aenter__(self) -> Self:
        await self._service.open(self.start_engine())
        return self

    async def __aexit__(self, *_: object) -> None:
        self.stop()
        await self._service.__aexit__()
