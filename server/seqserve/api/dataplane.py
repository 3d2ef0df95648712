"""KServe's data plane, made truthful about readiness and closed to loading and unloading."""

from typing import Any, NoReturn

from kserve.constants.constants import INFERENCE_CONTENT_LENGTH_HEADER
from kserve.protocol.dataplane import DataPlane

from seqserve import __version__
from seqserve.api import v2_tensors
from seqserve.api.predictor import Predictor
from seqserve.request.errors import ForbiddenError, NotFoundError


class SeqserveDataPlane(DataPlane):  # type: ignore[misc]
    def __init__(self, registry: Any, predictor: Predictor) -> None:
        super().__init__(registry)
        self._predictor = predictor

    def get_model_from_registry(self, name: str) -> Predictor:
        if name != self._predictor.name:
            raise NotFoundError(
                f"No such model. This server has one, named {self._predictor.name}."
            )
        return self._predictor

    async def get_model(self, name: str) -> Predictor:
        return self.get_model_from_registry(name)  # the base class would call load() on the loop

    async def ready(self) -> bool:
        return await self._predictor.healthy()

    async def model_ready(
        self, model_name: str, disable_predictor_health_check: bool = False
    ) -> bool:
        return await self.get_model_from_registry(model_name).healthy()

    def metadata(self) -> dict[str, Any]:
        return {"name": "seqserve", "version": __version__, "extensions": ["binary_tensor_data"]}

    def decode(
        self,
        body: bytes,
        headers: dict[str, str],
        protocol_version: str = "v1",
        model_name: str = "",
    ) -> tuple[Any, dict[str, Any]]:
        if protocol_version == "v1":
            return body, {}
        json_length = headers.get(INFERENCE_CONTENT_LENGTH_HEADER)
        return v2_tensors.parse_rest(body, json_length, model_name), {}

    def encode(self, model_name: str, response: Any, headers: Any, req_attributes: Any) -> Any:
        return super().encode(model_name, response, None, {})  # never a CloudEvent

    async def explain(self, *_: Any, **__: Any) -> NoReturn:
        raise NotFoundError("This model has no explainer. Use :predict.")


class ClosedRepository:
    """KServe lets anyone unload a model, and then goes on reporting itself healthy."""

    async def load(self, model_name: str) -> NoReturn:
        raise ForbiddenError("Models cannot be loaded or unloaded. Start another server.")

    unload = load
