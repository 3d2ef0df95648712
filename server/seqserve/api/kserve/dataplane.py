"""The data plane and model repository that KServe's gRPC servicer calls, backed by the Service."""

from typing import Any

from kserve.protocol.dataplane import DataPlane

from seqserve.api.kserve.hooks import Headers, Hooks
from seqserve.contract.version import __version__
from seqserve.front.service import Service
from seqserve.request.context import current_stats

SERVER_METADATA = {"name": "seqserve", "version": __version__, "extensions": ["binary_tensor_data"]}


class SeqserveDataPlane(DataPlane):  # type: ignore[misc]
    """KServe's data plane, with the Service's models and readiness in place of its registry's."""

    def __init__(self, registry: Any, hooks: Hooks) -> None:
        super().__init__(registry)
        self._hooks, self._service = hooks, hooks.service

    async def infer(
        self, model_name: str, request: Any, headers: Headers | None = None
    ) -> tuple[Any, Headers]:
        """Return the response to an InferRequest. Raises RequestError."""
        stats = current_stats()
        stats.model = self._service.models.find(model_name).name
        response, reply_headers = await self._hooks.call(stats.model, request, headers or {})
        stats.reply_headers = reply_headers  # KServe's servicer drops those that are returned
        return response, reply_headers

    async def model_metadata(self, model_name: str) -> dict[str, Any]:
        """Return the model's name and its tensors. Raises NotFoundError."""
        with self._hooks.for_model(self._service.models.find(model_name).name):
            metadata: dict[str, Any] = await super().model_metadata(model_name)
            return metadata

    def get_model_from_registry(self, name: str) -> Any:
        """Return the predictor, which serves every model."""
        return self._hooks.predictor

    async def ready(self) -> bool:
        """Return whether the server takes requests."""
        return self._service.is_ready()

    async def model_ready(
        self, model_name: str, disable_predictor_health_check: bool = False
    ) -> bool:
        """Return whether a request to this model would be answered."""
        return self._service.is_ready(model_name) and await self._hooks.is_healthy(model_name)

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
