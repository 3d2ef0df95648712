"""Checks a request's parameters, and merges them with the model's defaults, which give way."""

import contextlib
from dataclasses import dataclass, replace
from types import UnionType
from typing import TYPE_CHECKING, Any, Literal, Union, get_args, get_origin

import orjson
from pydantic import Field, create_model

from seqserve.contract.parameters import DECLARED, FIELDS, Decoding, fields_of
from seqserve.request.errors import RequestError, invalid
from seqserve.request.shape import Integer, Shape


def _shape(name: str, members: list[str]) -> type[Shape]:
    fields: dict[str, Any] = {}
    for member in members:
        kind: Any = Integer if FIELDS[member].type in (int, int | None) else FIELDS[member].type
        declared = DECLARED[member]
        fields[member] = (
            kind | None,
            Field(None, description=declared.description, **declared.bounds),
        )
    return create_model(name, __base__=Shape, **fields)


if TYPE_CHECKING:

    class Parameters(Shape): ...

    class ParametersOnTgi(Shape): ...

else:
    Parameters = _shape("Parameters", list(DECLARED))
    ParametersOnTgi = _shape("ParametersOnTgi", [n for n, d in DECLARED.items() if d.on_tgi])


@dataclass(frozen=True)
class DecodingLimits:
    max_output_tokens: int
    max_beams: int
    max_return_sequences: int


def resolve(asked: dict[str, Any], defaults: dict[str, Any], limits: DecodingLimits) -> Decoding:
    asked = _as_new_tokens(asked, limits)
    for name, value in asked.items():
        if (setting := DECLARED[name].limit) and value > (limit := getattr(limits, setting)):
            raise _refuse(name, f"is {value}; the limit is {limit}")
    merged = Decoding(**fields_of(Decoding, defaults | asked))
    return _with_strategy(_with_lengths(merged, asked, limits), asked, limits)


def _as_new_tokens(asked: dict[str, Any], limits: DecodingLimits) -> dict[str, Any]:
    """`max_length` and `min_length` count the decoder's start token."""
    for old, new in (("max_length", "max_new_tokens"), ("min_length", "min_new_tokens")):
        if old in asked:
            if new in asked:
                raise _refuse(old, f"cannot go with {new}. Leave one of them out")
            if asked[old] > (limit := limits.max_output_tokens + 1):
                raise _refuse(old, f"is {asked[old]}; the limit is {limit}")
            asked = asked | {new: max(0, asked[old] - 1)}
    return asked


def _with_lengths(merged: Decoding, asked: dict[str, Any], limits: DecodingLimits) -> Decoding:
    least = asked.get("min_new_tokens", 0)
    inherited = max(min(merged.max_new_tokens, limits.max_output_tokens), least)
    most = asked.get("max_new_tokens", inherited)
    if least > most:
        raise _refuse("min_new_tokens", f"is {least}, over max_new_tokens, {most}")
    return replace(merged, max_new_tokens=most, min_new_tokens=min(merged.min_new_tokens, most))


def _with_strategy(merged: Decoding, asked: dict[str, Any], limits: DecodingLimits) -> Decoding:
    greedy = merged.temperature == 0
    wants_beams = asked.get("num_beams", 1) > 1
    if wants_beams and asked.get("do_sample") and not greedy:
        raise _refuse("num_beams", "cannot be over 1 with do_sample. Leave one of them out")
    sample = merged.do_sample and not greedy and not wants_beams
    beams = asked.get(
        "num_beams", 1 if sample or greedy else min(merged.num_beams, limits.max_beams)
    )
    most = limits.max_return_sequences if sample else min(beams, limits.max_return_sequences)
    if (outputs := asked.get("num_return_sequences", 1)) > most:
        raise _refuse(
            "num_return_sequences", f"is {outputs}, over num_beams, {beams}. Add beams or do_sample"
        )
    return replace(
        merged,
        do_sample=sample,
        num_beams=beams,
        num_return_sequences=min(merged.num_return_sequences, most),
    )


def _refuse(name: str, problem: str) -> RequestError:
    return invalid(f"parameters.{name}", problem)


def as_declared(value: Any, kind: Any) -> Any:
    """In V2 and in a flag, a string stands for its JSON, unless text is what is wanted."""
    may_be_object = (
        isinstance(value, str) and value.startswith("{") and dict[str, str] in get_args(kind)
    )
    if isinstance(value, str) and (may_be_object or not _is_text(kind)):
        with contextlib.suppress(orjson.JSONDecodeError):
            return orjson.loads(value)
    return value


def from_text(name: str, value: Any) -> Any:
    """A parameter as a flag or a variable has it."""
    found = as_declared(value, FIELDS[name].type)
    is_one_of_a_list = FIELDS[name].type == list[str] | None and not isinstance(found, list)
    return [value] if is_one_of_a_list and isinstance(value, str) else found


def inherited(defaults: dict[str, Any]) -> dict[str, Any]:
    """The fields of Decoding that these parameters set."""
    lengths = (("max_length", "max_new_tokens"), ("min_length", "min_new_tokens"))
    found = {new: max(0, defaults[old] - 1) for old, new in lengths if old in defaults}
    return found | fields_of(Decoding, defaults)


def _is_text(kind: Any) -> bool:
    if bool in get_args(kind):  # true, false or a word
        return False
    if get_origin(kind) in (Literal, Union, UnionType):
        return any(map(_is_text, get_args(kind)))
    return kind is str or isinstance(kind, str)
