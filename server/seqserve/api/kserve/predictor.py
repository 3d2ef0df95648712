"""`Predictor`: seqserve as a `kserve.Model`, to run as it is or to subclass.

Its `predict` is the whole pipeline, with the length gate, replay and blame. `hooks.py` runs a
subclass's hooks around that, and `model_server.py` fits it into KServe's own `ModelServer`.
"""

import asyncio
import inspect
import os
import pkgutil
import sys
from contextvars import ContextVar
from typing import Any, Self

from kserve.model import InferenceVerb

from seqserve.api.kserve import model_server, v2_tensors
from seqserve.api.kserve.hooks import Headers, Hooks
from seqserve.api.kserve.sdk import InferRequest, kserve
from seqserve.api.telemetry.exchange import Exchange
from seqserve.contract.errors import StartError, one_line
from seqserve.front.service import Service
from seqserve.request.api_keys import ApiKeys, unauthorized
from seqserve.request.context import CALLER_HEADER
from seqserve.settings import Settings

# While `create_hooks` makes a predictor, this is the service that the predictor is to use.
_host_service: ContextVar[Service | None] = ContextVar("host_service", default=None)


class Predictor(kserve.Model):  # type: ignore[misc]
    """Finds the entities in each instance and runs a seq2seq model on it, in worker processes.

    A subclass may override KServe's `preprocess`, `predict`, `postprocess`, `explain` and
    `healthy`, as plain or async methods. They get a dict for V1, and an InferRequest or an
    InferResponse for V2 and gRPC.

    `seqserve serve` or a ModelServer runs it. Without either, use `async with Predictor(settings)
    as predictor`, and `await predictor(body)` for the reply and its headers.
    """

    def __init__(
        self, settings: Settings | str | None = None, return_response_headers: bool = True
    ) -> None:
        """Take the settings, or else the model's name and the rest from the environment.

        A hook gets `response_headers` whenever it has that parameter, so KServe's
        `return_response_headers` has no effect.
        """
        self._is_hosted = _host_service.get() is not None
        self._service = _service_for(settings)
        self.settings = self._service.settings
        self._hooks = Hooks(self, Predictor, self._service)
        self._keys = ApiKeys(self.settings.api_key)
        super().__init__(self._service.models.first.name)
        # KServe exits unless `ready` is true at once, so only `healthy` tells whether it serves.
        self.ready = self.engine = True

    @property
    def name(self) -> str:
        """The name of the model that the request in hand is for, or else of the first model."""
        return self._hooks.requested_model or self._service.models.first.name

    @name.setter
    def name(self, name: str) -> None:
        if name != self._service.models.first.name:
            raise StartError(f"To call a Predictor {name}, set model_name, and not its `name`")

    # KServe's hooks

    async def predict(
        self, payload: Any, headers: Headers | None = None, response_headers: Headers | None = None
    ) -> Any:
        """Run the pipeline. A V1 body gets a dict, and an InferRequest gets an InferResponse.

        Raises RequestError, such as for an input that is too long.
        """
        service, name = self._service, self.name
        is_v2 = isinstance(payload, InferRequest)
        body = payload
        if is_v2:
            if not self._hooks.overrides("postprocess"):  # which may add outputs of its own
                v2_tensors.check_outputs(payload)
            body = v2_tensors.to_body(payload, service.max_instances(name))
        reply = await service.answer(service.parse(body, name))
        return v2_tensors.to_response(payload, reply["predictions"]) if is_v2 else reply

    async def healthy(self) -> bool:
        """Return whether a request would be answered."""
        return self._service.is_ready(self.name)

    def get_input_types(self) -> list[dict[str, Any]]:
        """Return the input tensors, for V2's model metadata."""
        is_genienlp = self._service.models.find(self.name).settings.genie
        return v2_tensors.tensor_metadata(("context", "question") if is_genienlp else ("text",))

    def get_output_types(self) -> list[dict[str, Any]]:
        """Return the output tensors, for V2's model metadata."""
        return v2_tensors.tensor_metadata(v2_tensors.OUTPUTS)

    async def __call__(
        self,
        body: Any,
        headers: Headers | None = None,
        verb: InferenceVerb = InferenceVerb.PREDICT,
        **_: Any,
    ) -> tuple[Any, Headers]:
        """Run the hooks, and return the reply with its headers. Raises RequestError."""
        if self._hooks.requested_model:  # a route has authenticated the request, and will log it
            return await self._hooks.run(body, headers or {}, verb)
        # It gets a task of its own, so that its id and its caller do not outlast it.
        return await asyncio.create_task(self._run_as_request(body, headers, verb))

    async def _run_as_request(
        self, body: Any, headers: Headers | None, verb: InferenceVerb
    ) -> tuple[Any, Headers]:
        """Do for a direct call what a route does: check its key, give it an id, and log it.

        A call with no headers at all is the program's own, and needs no key.
        """
        sent = {name.lower(): value for name, value in (headers or {}).items()}
        key_name = "" if headers is None else self._keys.authenticate(sent.get("authorization"))
        exchange = Exchange(
            self.settings,
            route="call",
            headers=sent,
            caller=sent.get(CALLER_HEADER) or "local",
            key_name=key_name,
        )
        with exchange, self._hooks.for_model(self.name):
            exchange.stats.model = self.name
            if key_name is None:
                raise unauthorized()
            reply, reply_headers = await self._hooks.run(body, sent, verb)
        return reply, reply_headers | dict(exchange.headers())

    # Starting and stopping

    def start(self) -> None:
        """Fit it into the ModelServer that has it. Raises StartError if it cannot work there."""
        if not self._is_hosted:
            model_server.attach(self._hooks)

    async def start_engine(self) -> None:
        """Load the model and serve, until `stop` is called and the last request is answered."""
        if not self._is_hosted:
            model_server.attach(self._hooks)  # in case a subclass has its own `start`
            model_server.reload_on_sighup()
        await self._service.run()

    def stop(self) -> None:
        """Refuse new requests, and let `start_engine` return once the others are answered."""
        self._service.stop()

    async def __aenter__(self) -> Self:
        self._is_hosted = True
        await self._service.open(self.start_engine())
        return self

    async def __aexit__(self, *_: object) -> None:
        self.stop()
        await self._service.close()


def create_hooks(service: Service) -> Hooks:
    """Return the hooks of a new predictor for a service, of the class that its settings name.

    Raises StartError if that class cannot be imported or made.
    """
    class_name = service.settings.predictor_class
    token = _host_service.set(service)
    try:
        predictor_class = _import_subclass(class_name) if class_name else Predictor
        predictor = predictor_class(*_constructor_arguments(predictor_class, service))
    except StartError:
        raise
    except Exception as error:
        raise StartError(f"Cannot make predictor_class {class_name}. {one_line(error)}") from error
    finally:
        _host_service.reset(token)
    if not hasattr(predictor, "_hooks"):
        raise StartError(f"predictor_class {class_name} should call super().__init__(settings)")
    return predictor._hooks


def _service_for(settings: Settings | str | None) -> Service:
    """Return the service of the server that is making this predictor, or else a new one."""
    service = _host_service.get()
    if service is None:
        if isinstance(settings, str):
            return Service(Settings(model_name=settings))
        return Service(settings or Settings())
    _host_service.set(None)  # any other predictor that this one makes has a service of its own
    if settings not in (None, service.settings, service.models.first.name):
        raise StartError(
            "predictor_class should pass the settings that it gets to super().__init__. "
            "Give other settings as flags or variables"
        )
    return service


def _import_subclass(name: str) -> type[Predictor]:
    """Import `module:Class` from the Python path or the working directory."""
    sys.path.append(os.getcwd())
    imported = pkgutil.resolve_name(name)
    if not (isinstance(imported, type) and issubclass(imported, Predictor)):
        raise StartError(
            f"Bad setting: predictor_class {name} is no subclass of seqserve.Predictor"
        )
    return imported


def _constructor_arguments(predictor_class: type[Predictor], service: Service) -> list[Any]:
    """Return the settings, or the model's name for a class that takes a `name`, as KServe's do."""
    parameters = list(inspect.signature(predictor_class).parameters)
    if not parameters:
        return []
    if parameters[0] in ("name", "model_name"):
        return [service.models.first.name]
    return [service.settings]
