"""KServe's data plane, for gRPC: truthful about readiness, closed to loading and unloading."""

from typing import Any, NoReturn

from kserve.protocol.dataplane import DataPlane

from seqserve import __version__
from seqserve.api.predictor import Predictor
from seqserve.request.errors import ForbiddenError, NotFoundError

SERVER_METADATA = {"name": "seqserve", "version": __version__, "extensions": ["binary_tensor_data"]}


def check_name(predictor: Predictor, name: str) -> None:
    if name != predictor.name:
        raise NotFoundError(f"No such model. This server has one, named {predictor.name}.")


class SeqserveDataPlane(DataPlane):  # type: ignore[misc]
    def __init__(self, registry: Any, predictor: Predictor) -> None:
        super().__init__(registry)
        self._predictor = predictor

    def get_model_from_registry(self, name: str) -> Predictor:
        check_name(self._predictor, name)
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
        return SERVER_METADATA


class ClosedRepository:
    """KServe lets anyone unload a model, and then goes on reporting itself healthy."""

    async def load(self, model_name: str) -> NoReturn:
        raise ForbiddenError("Models cannot be loaded or unloaded. Start another server.")

    unload = load
