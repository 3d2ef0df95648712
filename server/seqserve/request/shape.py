"""Strict JSON shapes, and their errors in a caller's words."""

import re
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from seqserve.request.errors import InvalidRequestError

M = TypeVar("M", bound=BaseModel)

MAX_PROBLEMS = 10
MAX_KEYS = 64
NAME_CHARS = 40  # of an unknown name, which is the only thing that an error repeats


def _whole(value: Any) -> Any:
    """JSON has one kind of number, so 4.0 is 4."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Integer = Annotated[int, BeforeValidator(_whole)]


class Shape(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _few_keys(cls, value: Any) -> Any:
        # pydantic would spend seconds on an error for each of a million unknown keys.
        if isinstance(value, dict) and len(value) > MAX_KEYS:
            raise ValueError(f"has over {MAX_KEYS} keys")
        return value


def validate(model: type[M], value: Any) -> M:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        problems = error.errors(include_url=False, include_input=False)[:MAX_PROBLEMS]
    fields = [".".join(str(step)[:NAME_CHARS] for step in p["loc"]) or "body" for p in problems]
    wording = {
        "extra_forbidden": "is not a known name",
        "missing": "is missing",
        "model_type": "should be an object",
        "too_short": "is empty",
    }
    reasons = (
        wording.get(p["type"]) or re.sub("^(Input|Value error,) ", "", p["msg"]) for p in problems
    )
    sentences = (f"{field} {reason}." for field, reason in zip(fields, reasons, strict=True))
    raise InvalidRequestError(" ".join(sentences), [{"field": field} for field in fields])


def given(shape: BaseModel | None) -> dict[str, Any]:
    """Absent and null mean the same: the model's or the server's default."""
    return (
        {name: value for name, value in vars(shape).items() if value is not None} if shape else {}
    )
