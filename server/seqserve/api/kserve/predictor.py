"""One of the service's models as a `kserve.Model`, which is how KServe's protocols reach it."""

from functools import lru_cache
from typing import Any, Self

from fastapi.responses import JSONResponse

from seqserve.api.kserve import v2_tensors
from seqserve.api.kserve.sdk import kserve
from seqserve.front.service import Service
from seqserve.request.context import CALLER_HEADER
from seqserve.request.errors import RequestError
from seqserve.request.replies import Predictions
from seqserve.settings import Settings

Headers = dict[str, str] | None


class Predictor(kserve.Model):  # type: ignore[misc]
    """Finds the entities in each instance and runs a seq2seq model on it, in worker processes.

    A ModelServer runs it. Without one, use `async with Predictor(settings) as predictor`, and
    `await predictor(body)` for the reply and its headers.
    """

    def __init__(self, settings: Settings | None = None) -> None:
        service = Service(settings or Settings())
        self._bind(service, service.models.first.name)

    @classmethod
    @lru_cache(1024)
    def of(cls, service: Service, name: str) -> Self:
        """Return the predictor for one model of a service that something else runs."""
        predictor = cls.__new__(cls)
        predictor._bind(service, name)
        return predictor

    def _bind(self, service: Service, name: str) -> None:
        super().__init__(name)
        # KServe exits unless `ready` is true at once, so only `healthy` tells whether it serves.
        self.ready = self.engine = True
        self.settings = service.settings
        self._service = service

    async def predict(self, payload: Any, headers: Headers = None) -> Any:
        """Run the whole pipeline, between KServe's `preprocess` and `postprocess`.

        A V1 body gets a dict, and an InferRequest an InferResponse. Raises RequestError.
        """
        if not isinstance(payload, kserve.InferRequest):
            return await self._answer(payload, headers)
        body = v2_tensors.to_body(payload, self._service.max_instances(self.name))
        reply = await self._answer(body, headers)
        return v2_tensors.to_response(payload, reply["predictions"])

    async def _answer(self, body: Any, headers: Headers) -> Predictions:
        caller = (headers or {}).get(CALLER_HEADER)
        return await self._service.answer(self._service.parse(body, self.name), caller)

    def validate(self, payload: Any) -> Any:
        """Accept anything, since `predict` checks the payload and gives a better error."""
        return payload

    async def healthy(self) -> bool:
        """Return whether a request would be answered."""
        return self._service.is_ready(self.name)

    def get_input_types(self) -> list[dict[str, Any]]:
        """Return the input tensors, for V2's model metadata."""
        is_genienlp = self._service.models.find(self.name).settings.genie
        return v2_tensors.metadata(("context", "question") if is_genienlp else ("text",))

    def get_output_types(self) -> list[dict[str, Any]]:
        """Return the output tensors, for V2's model metadata."""
        return v2_tensors.metadata(v2_tensors.OUTPUTS)

    def start(self) -> None:
        """Have KServe's REST server give each RequestError its own status and body."""
        kserve.model_server.app.add_exception_handler(RequestError, _error_response)

    async def start_engine(self) -> None:
        """Load the model and serve, until `stop` is called and the last request is answered."""
        await self._service.run()

    def stop(self) -> None:
        """Refuse new requests, and let `start_engine` return once the others are answered."""
        self._service.stop()

    async def __aenter__(self) -> Self:
        await self._service.open(self.start_engine())
        return self

    async def __aexit__(self, *_: object) -> None:
        self.stop()
        await self._service.close()


def _error_response(_: object, error: RequestError) -> JSONResponse:
    return JSONResponse(error.body(), error.http_status, error.headers)
