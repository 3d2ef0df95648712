"""Validates JSON strictly with pydantic, and words its errors for the caller."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from seqserve.request.errors import InvalidRequestError

ModelT = TypeVar("ModelT", bound=BaseModel)

MAX_PROBLEMS = 10  # in one error
MAX_KEYS = 64  # in one object
# An error quotes nothing of the caller's but an unknown name, and only this much of that.
NAME_CHARS = 40

# Our wording for some of pydantic's types of error.
_WORDING = {
    "extra_forbidden": "is not a known name",
    "missing": "is missing",
    "model_type": "should be an object",
    "too_short": "is empty",
}


def _whole_float_to_int(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


# An int that may be written as 4.0, since JSON has only one kind of number.
Integer = Annotated[int, BeforeValidator(_whole_float_to_int)]


class Shape(BaseModel):
    """The base of every object in a request. It allows no unknown keys and converts no types."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _limit_keys(cls, value: Any) -> Any:
        # pydantic would spend seconds on an error for each of a million unknown keys.
        if isinstance(value, dict) and len(value) > MAX_KEYS:
            raise ValueError(f"has over {MAX_KEYS} keys")
        return value


def validate(model: type[ModelT], value: Any) -> ModelT:
    """Return `value` as a `model`. Raises InvalidRequestError, with a sentence for each problem."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        problems = error.errors(include_url=False, include_input=False)[:MAX_PROBLEMS]
    message = " ".join(f"{_field_path(problem)} {_reason(problem)}." for problem in problems)
    raise InvalidRequestError(message, [{"field": _field_path(problem)} for problem in problems])


def non_null_fields(shape: BaseModel | None) -> dict[str, Any]:
    """Return the fields that are not None. An absent field and a null both ask for the default."""
    if shape is None:
        return {}
    return {name: value for name, value in vars(shape).items() if value is not None}


def _field_path(problem: Mapping[str, Any]) -> str:
    return ".".join(str(step)[:NAME_CHARS] for step in problem["loc"]) or "body"


def _reason(problem: Mapping[str, Any]) -> str:
    """Return what follows the field's name in a sentence, such as "should be a valid string"."""
    return _WORDING.get(problem["type"]) or re.sub("^(Input|Value error,) ", "", problem["msg"])
