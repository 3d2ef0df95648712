"""Every error that a caller can get. Each carries its own HTTP and gRPC status."""

import json
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from grpc import StatusCode
from grpc_interceptor.exceptions import GrpcException

from seqserve.request.context import current_request_id
from seqserve.request.replies import Error, Refusal, TgiErrorType


class RequestError(GrpcException):  # KServe's gRPC server sends this kind on as it is
    code: ClassVar[str]
    http_status: ClassVar[int]
    retry_after: ClassVar[int | None] = None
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
        predicate = predicate if predicate.startswith(":") else f" {predicate}"
        error = cls(
            f"Instance {instance}{predicate}", [{"instance": instance} | item for item in items]
        )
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
        """What stands in for one instance's prediction under `on_error=partial`."""
        return {"error": self.message, "code": self.code, "details": self.items}

    def body(self) -> Error:
        return Error(
            error=self.message, code=self.code, details=self.items, request_id=self.request_id
        )


class MalformedRequestError(RequestError):
    code, http_status, status_code = "malformed_request", 400, StatusCode.INVALID_ARGUMENT


class UnauthorizedError(RequestError):
    code, http_status, status_code = "unauthorized", 401, StatusCode.UNAUTHENTICATED


class ForbiddenError(RequestError):
    code, http_status, status_code = "forbidden", 403, StatusCode.PERMISSION_DENIED


class NotFoundError(RequestError):
    code, http_status, status_code = "not_found", 404, StatusCode.NOT_FOUND


class MethodNotAllowedError(RequestError):
    code, http_status, status_code = "method_not_allowed", 405, StatusCode.UNIMPLEMENTED


class UploadTimeoutError(RequestError):
    code, http_status, status_code = "upload_timeout", 408, StatusCode.DEADLINE_EXCEEDED
    tgi_type = "incomplete_generation"


class RequestTooLargeError(RequestError):
    code, http_status, status_code = "request_too_large", 413, StatusCode.RESOURCE_EXHAUSTED


class InvalidRequestError(RequestError):
    code, http_status, status_code = "invalid_request", 422, StatusCode.INVALID_ARGUMENT


class InputTooLongError(RequestError):
    code, http_status, status_code = "input_too_long", 422, StatusCode.INVALID_ARGUMENT


class InputCrashesModelError(RequestError):
    code, http_status, status_code = "input_crashes_model", 422, StatusCode.INVALID_ARGUMENT
    tgi_type = "generation"


class OverloadedError(RequestError):
    code, http_status, status_code = "overloaded", 429, StatusCode.RESOURCE_EXHAUSTED
    tgi_type = "overloaded"
    retry_after = 1


class QuotaExceededError(RequestError):
    code, http_status, status_code = "quota_exceeded", 456, StatusCode.RESOURCE_EXHAUSTED


class InternalError(RequestError):
    code, http_status, status_code = "internal_error", 500, StatusCode.INTERNAL
    tgi_type = "generation"


class NotReadyError(RequestError):
    code, http_status, status_code = "not_ready", 503, StatusCode.UNAVAILABLE
    tgi_type = "overloaded"
    retry_after = 5


class ModelUnavailableError(RequestError):
    code, http_status, status_code = "model_unavailable", 503, StatusCode.UNAVAILABLE
    tgi_type = "generation"


class DeadlineExceededError(RequestError):
    code, http_status, status_code = "deadline_exceeded", 504, StatusCode.DEADLINE_EXCEEDED
    tgi_type = "incomplete_generation"


def invalid(field: str, problem: str) -> InvalidRequestError:
    return InvalidRequestError(f"{field} {problem}.", [{"field": field}])


def too_many_bytes(limit: int) -> RequestTooLargeError:
    return RequestTooLargeError(
        f"The request is over the limit of {limit} bytes. Send it in smaller parts.",
        [{"limit": limit}],
    )


def too_slow_to_arrive(seconds: float) -> UploadTimeoutError:
    return UploadTimeoutError(
        f"The request did not arrive whole within request_timeout, {seconds:g} s. Send it again."
    )


def too_many_connections(limit: int) -> OverloadedError:
    return OverloadedError(f"The server has max_connections, {limit}, open. Try again shortly.")


def combine(errors: Sequence[RequestError]) -> RequestError:
    """One error for a request with several bad instances. The first gives the code."""
    first, *others = errors
    if not others:
        return first.copy()
    items = [
        item if error.code == first.code else item | {"code": error.code}
        for error in errors
        for item in error.items
    ]
    return type(first)(f"{first.message} {len(others)} more failed; see details.", items)
