"""Every error that a caller can get.

Each kind is a class with its own code, HTTP status and gRPC status, so the code that raises an
error need not know which protocol will carry it.
"""

import json
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from grpc import StatusCode
from grpc_interceptor.exceptions import GrpcException

from seqserve.request.context import current_request_id
from seqserve.request.replies import Error, Refusal, TgiErrorType


class RequestError(GrpcException):
    """An error to send to the caller: a `message` for a person, and `items` for a program.

    It is a GrpcException because KServe's gRPC server sends those on as they are.
    """

    code: ClassVar[str]
    http_status: ClassVar[int]
    retry_after: ClassVar[int | None] = None  # seconds
    tgi_type: ClassVar[TgiErrorType] = "validation"  # picks the exception of Hugging Face's client

    def __init__(self, message: str, items: Sequence[dict[str, Any]] = ()) -> None:
        self.message = message
        self.items = list(items)
        self.headers = {"Retry-After": str(self.retry_after)} if self.retry_after else {}
        self.request_id = current_request_id()
        self.instance: int | None = None  # the index of the instance at fault, if one is
        self._predicate = ""  # the message after the instance's name
        super().__init__(details=json.dumps(self.body()))

    @classmethod
    def about(cls, instance: int, predicate: str, items: Sequence[dict[str, Any]] = ({},)) -> Self:
        """Return an error that blames one instance.

        The message is the instance's name and then `predicate`, which is either the rest of a
        sentence ("is too long.") or a colon and a whole one. Each item gains the key `instance`.
        """
        if not predicate.startswith(":"):
            predicate = f" {predicate}"
        details = [{"instance": instance} | detail for detail in items]
        error = cls(f"Instance {instance}{predicate}", details)
        error.instance, error._predicate = instance, predicate
        return error

    def message_about(self, subject: str) -> str:
        """Return the message with the instance called `subject`, such as "Row 7"."""
        return self.message if self.instance is None else subject + self._predicate

    def copy(self) -> Self:
        """Return a copy that is safe to keep.

        A raised error holds its stack frames, and they would keep the whole request in memory.
        """
        error = type(self)(self.message, self.items)
        error.instance, error._predicate = self.instance, self._predicate
        return error

    def refusal(self) -> Refusal:
        """Return what replaces one instance's prediction under `on_error=partial`."""
        return {"error": self.message, "code": self.code, "details": self.items}

    def body(self) -> Error:
        """Return the JSON body of the reply."""
        return Error(
            error=self.message, code=self.code, details=self.items, request_id=self.request_id
        )


class MalformedRequestError(RequestError):
    """The request cannot be parsed at all."""

    code = "malformed_request"
    http_status = 400
    status_code = StatusCode.INVALID_ARGUMENT


class UnauthorizedError(RequestError):
    """The API key is missing or wrong."""

    code = "unauthorized"
    http_status = 401
    status_code = StatusCode.UNAUTHENTICATED


class ForbiddenError(RequestError):
    """The server does not allow this, as with loading a model without `model_control`."""

    code = "forbidden"
    http_status = 403
    status_code = StatusCode.PERMISSION_DENIED


class NotFoundError(RequestError):
    """There is no such route, model or stored object."""

    code = "not_found"
    http_status = 404
    status_code = StatusCode.NOT_FOUND


class MethodNotAllowedError(RequestError):
    """The route does not take this HTTP method."""

    code = "method_not_allowed"
    http_status = 405
    status_code = StatusCode.UNIMPLEMENTED


class UploadTimeoutError(RequestError):
    """The request's bytes did not all arrive in time."""

    code = "upload_timeout"
    http_status = 408
    status_code = StatusCode.DEADLINE_EXCEEDED
    tgi_type = "incomplete_generation"


class RequestTooLargeError(RequestError):
    """The request as a whole is over a limit, such as on bytes or instances."""

    code = "request_too_large"
    http_status = 413
    status_code = StatusCode.RESOURCE_EXHAUSTED


class InvalidRequestError(RequestError):
    """A field of the request is wrong, or does not suit the model."""

    code = "invalid_request"
    http_status = 422
    status_code = StatusCode.INVALID_ARGUMENT


class InputTooLongError(RequestError):
    """An instance has more tokens or characters than the limit."""

    code = "input_too_long"
    http_status = 422
    status_code = StatusCode.INVALID_ARGUMENT


class InputCrashesModelError(RequestError):
    """An input fails even when it runs alone on a healthy worker."""

    code = "input_crashes_model"
    http_status = 422
    status_code = StatusCode.INVALID_ARGUMENT
    tgi_type = "generation"


class OverloadedError(RequestError):
    """The server has no room for the request now."""

    code = "overloaded"
    http_status = 429
    status_code = StatusCode.RESOURCE_EXHAUSTED
    tgi_type = "overloaded"
    retry_after = 1


class QuotaExceededError(RequestError):
    """The caller has stored as much as it may. The status 456 is DeepL's."""

    code = "quota_exceeded"
    http_status = 456
    status_code = StatusCode.RESOURCE_EXHAUSTED


class InternalError(RequestError):
    """The server has a fault of its own."""

    code = "internal_error"
    http_status = 500
    status_code = StatusCode.INTERNAL
    tgi_type = "generation"


class NotReadyError(RequestError):
    """The server is loading or draining, or has no worker that can run."""

    code = "not_ready"
    http_status = 503
    status_code = StatusCode.UNAVAILABLE
    tgi_type = "overloaded"
    retry_after = 5


class UnavailableError(RequestError):
    """A hook or an annotator lacks something for now, such as its database."""

    code = "unavailable"
    http_status = 503
    status_code = StatusCode.UNAVAILABLE
    tgi_type = "overloaded"
    retry_after = 5


class ModelUnavailableError(RequestError):
    """One of several models cannot be loaded, or does not fit in memory."""

    code = "model_unavailable"
    http_status = 503
    status_code = StatusCode.UNAVAILABLE
    tgi_type = "generation"


class DeadlineExceededError(RequestError):
    """The request was not answered within its timeout."""

    code = "deadline_exceeded"
    http_status = 504
    status_code = StatusCode.DEADLINE_EXCEEDED
    tgi_type = "incomplete_generation"


def invalid(field: str, problem: str) -> InvalidRequestError:
    """Return the error for one bad field, as in `invalid("text", "is empty")`."""
    return InvalidRequestError(f"{field} {problem}.", [{"field": field}])


def too_many_bytes(limit: int) -> RequestTooLargeError:
    """Return the error for a body of over `limit` bytes."""
    return RequestTooLargeError(
        f"The request is over the limit of {limit} bytes. Send it in smaller parts.",
        [{"limit": limit}],
    )


def too_slow_to_arrive(seconds: float) -> UploadTimeoutError:
    """Return the error for a request that was still arriving after `seconds`."""
    return UploadTimeoutError(
        f"The request did not arrive whole within request_timeout, {seconds:g} s. Send it again."
    )


def deadline_exceeded(seconds: float) -> DeadlineExceededError:
    """Return the error for a request that has no answer after `seconds`."""
    return DeadlineExceededError(
        f"No answer within request_timeout, {seconds:g} s. Ask for less, or retry."
    )


def see_the_log() -> InternalError:
    """Return the error for an exception that has been logged. It tells the caller nothing of it."""
    return InternalError("The server failed. Its log has the cause, under this request_id.")


def combine_errors(errors: Sequence[RequestError]) -> RequestError:
    """Return one error for a request that has several bad instances.

    It has the first error's code and message, and the details of all. A detail has its own `code`
    where that differs from the first.
    """
    first, *rest = errors
    if not rest:
        return first.copy()
    details = []
    for error in errors:
        if error.code == first.code:
            details += error.items
        else:
            details += [detail | {"code": error.code} for detail in error.items]
    return type(first)(f"{first.message} {len(rest)} more failed; see details.", details)
