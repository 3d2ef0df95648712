"""What the router needs of the service that holds the models. `front/service.py` provides it."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeVar

from seqserve.port.handler import Handler, Wrapper
from seqserve.port.language_pairs import SupportedPairs
from seqserve.request.errors import RequestError
from seqserve.request.replies import Predictions
from seqserve.request.schema import Request
from seqserve.settings import Settings
from seqserve.workers.helpers import Helper, HelperSpec

T = TypeVar("T")


class ModelPass(Protocol):
    """One request's run on one model."""

    @property
    def wrapper(self) -> Wrapper | None: ...

    @property
    def redacts(self) -> bool: ...

    @property
    def handlers(self) -> Sequence[Handler]:
        """The handler of each instance, once it has run."""

    @property
    def errors(self) -> Sequence[RequestError | None]:
        """The error of each instance, if it has one."""

    async def run(self) -> None: ...

    def record_intermediate_answers(self) -> None: ...

    def predictions(self) -> Predictions: ...


class ModelHost(Protocol):
    """The service, whose methods of the same names say what they do."""

    @property
    def settings(self) -> Settings: ...

    def check_ready(self) -> object: ...

    def helper(self, spec: HelperSpec) -> Helper: ...

    def max_instances(self, name: str | None = None) -> int: ...

    def redacts(self, parameters: dict[str, Any]) -> bool: ...

    def known_pairs(self) -> dict[str, SupportedPairs]: ...

    async def probe_pairs(self) -> dict[str, SupportedPairs]: ...

    async def answer(self, request: Request) -> Predictions: ...

    async def retry_until_admitted(self, attempt: Callable[[], Awaitable[T]]) -> T: ...

    def admit(self, request: Request) -> AbstractAsyncContextManager[Any]: ...

    def pipeline(self, request: Request, ticket: Any) -> AbstractAsyncContextManager[ModelPass]: ...
