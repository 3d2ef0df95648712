"""The data plane and model repository that KServe's gRPC servicer calls, backed by the Service."""

from typing import Any

from kserve.protocol.dataplane import DataPlane

from seqserve import __version__
from seqserve.api.kserve.predictor import Predictor
from seqserve.front.service import Service

SERVER_METADATA = {"name": "seqserve", "version": __version__, "extensions": ["binary_tensor_data"]}


class SeqserveDataPlane(DataPlane):  # type: ignore[misc]
    """KServe's data plane, with the Service's models and readiness in place of its registry's."""

    def __init__(self, registry: Any, service: Service) -> None:
        super().__init__(registry)
        self._service = service

    def get_model_from_registry(self, name: str) -> Predictor:
        """Return the Predictor of this model. Raises NotFoundError if there is no such model."""
        return Predictor.of(self._service, self._service.models.find(name).name)

    async def get_model(self, name: str) -> Predictor:
        """Return the Predictor at once. The base class would call `load` on the event loop."""
        return self.get_model_from_registry(name)

    async def ready(self) -> bool:
        """Return whether the server takes requests."""
        return self._service.is_ready()

    async def model_ready(
        self, model_name: str, disable_predictor_health_check: bool = False
    ) -> bool:
        """Return whether a request to this model would be answered."""
        return self._service.is_ready(model_name)

    def metadata(self) -> dict[str, Any]:
        """Return the server's name, its version, and the extensions of V2 that it has."""
        return SERVER_METADATA


class RepositoryExtension:
    """V2's calls to load and unload a model, which only the setting `model_control` allows.

    It replaces KServe's own extension, which lets anyone unload a model and then goes on reporting
    that the server is healthy.
    """

    def __init__(self, service: Service) -> None:
        self._service = service

    async def load(self, model_name: str) -> dict[str, Any]:
        """Load the model, and return V2's reply once it is loaded. Raises RequestError."""
        await self._service.control(model_name, loads=True)
        return {"name": model_name, "load": True}

    async def unload(self, model_name: str) -> dict[str, Any]:
        """Unload the model, and return V2's reply. Raises RequestError."""
        await self._service.control(model_name, loads=False)
        return {"name": model_name, "unload": True}
