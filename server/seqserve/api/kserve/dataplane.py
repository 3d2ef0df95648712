"""KServe's data plane and model repository over the Service, for gRPC."""

from typing import Any

from kserve.protocol.dataplane import DataPlane

from seqserve import __version__
from seqserve.api.kserve.predictor import Predictor
from seqserve.front.service import Service

SERVER_METADATA = {"name": "seqserve", "version": __version__, "extensions": ["binary_tensor_data"]}


class SeqserveDataPlane(DataPlane):  # type: ignore[misc]
    def __init__(self, registry: Any, service: Service) -> None:
        super().__init__(registry)
        self._service = service

    def get_model_from_registry(self, name: str) -> Predictor:
        return Predictor.of(self._service, self._service.models.find(name).name)

    async def get_model(self, name: str) -> Predictor:
        return self.get_model_from_registry(name)  # the base class would call load() on the loop

    async def ready(self) -> bool:
        return self._service.is_ready()

    async def model_ready(
        self, model_name: str, disable_predictor_health_check: bool = False
    ) -> bool:
        return self._service.is_ready(model_name)

    def metadata(self) -> dict[str, Any]:
        return SERVER_METADATA


class Repository:
    """KServe's own lets anyone unload a model, and then goes on reporting itself healthy."""

    def __init__(self, service: Service) -> None:
        self._service = service

    async def load(self, model_name: str) -> dict[str, Any]:
        await self._service.control(model_name, loads=True)
        return {"name": model_name, "load": True}

    async def unload(self, model_name: str) -> dict[str, Any]:
        await self._service.control(model_name, loads=False)
        return {"name": model_name, "unload": True}
