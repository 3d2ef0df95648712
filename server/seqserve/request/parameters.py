"""Checks a request's parameters, and merges them with the model's defaults.

A request that asks for more than a limit, or for two things that cannot go together, is refused.
A default that would do either gives way instead.
"""

import contextlib
from dataclasses import dataclass, replace
from types import UnionType
from typing import TYPE_CHECKING, Any, Literal, Union, get_args, get_origin

import orjson
from pydantic import Field, create_model

from seqserve.contract.parameters import DECLARED, FIELDS, Decoding, fields_of
from seqserve.request.errors import RequestError, invalid
from seqserve.request.shape import Integer, Shape

# Each length that counts the decoder's start token, with its twin that does not.
_LENGTHS_WITH_START_TOKEN = (("max_length", "max_new_tokens"), ("min_length", "min_new_tokens"))


def _make_shape(class_name: str, names: list[str]) -> type[Shape]:
    """Return the pydantic model of these parameters, each of which may be left out or null."""
    fields: dict[str, Any] = {}
    for name in names:
        kind: Any = FIELDS[name].type
        if kind in (int, int | None):
            kind = Integer
        declared = DECLARED[name]
        fields[name] = kind | None, Field(None, description=declared.description, **declared.bounds)
    return create_model(class_name, __base__=Shape, **fields)


if TYPE_CHECKING:  # mypy cannot take a generated class as a type

    class Parameters(Shape):
        """A request's `parameters`."""

    class ParametersOnTgi(Shape):
        """The parameters that TGI's routes take."""

else:
    Parameters = _make_shape("Parameters", list(DECLARED))
    ParametersOnTgi = _make_shape(
        "ParametersOnTgi", [name for name, declared in DECLARED.items() if declared.on_tgi]
    )


@dataclass(frozen=True)
class DecodingLimits:
    """The values of the settings that a parameter's `limit` may name."""

    max_output_tokens: int
    max_beams: int
    max_return_sequences: int


def resolve_decoding(
    requested: dict[str, Any], defaults: dict[str, Any], limits: DecodingLimits
) -> Decoding:
    """Return the decoding for a request's parameters. Raises RequestError."""
    requested = _with_new_token_counts(requested, limits)
    for name, value in requested.items():
        if limit_name := DECLARED[name].limit:
            limit = getattr(limits, limit_name)
            if value > limit:
                raise _refusal(name, f"is {value}; the limit is {limit}")
    decoding = Decoding(**fields_of(Decoding, defaults | requested))
    decoding = _settle_lengths(decoding, requested, limits)
    return _settle_strategy(decoding, requested, limits)


def decoding_defaults(defaults: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of Decoding that the settings' parameter defaults amount to."""
    lengths = {
        new_tokens: max(0, defaults[length] - 1)
        for length, new_tokens in _LENGTHS_WITH_START_TOKEN
        if length in defaults
    }
    return lengths | fields_of(Decoding, defaults)


def _with_new_token_counts(requested: dict[str, Any], limits: DecodingLimits) -> dict[str, Any]:
    """Add the `max_new_tokens` and `min_new_tokens` that `max_length` and `min_length` mean."""
    limit = limits.max_output_tokens + 1
    for length, new_tokens in _LENGTHS_WITH_START_TOKEN:
        if length not in requested:
            continue
        if new_tokens in requested:
            raise _refusal(length, f"cannot go with {new_tokens}. Leave one of them out")
        if requested[length] > limit:
            raise _refusal(length, f"is {requested[length]}; the limit is {limit}")
        requested = requested | {new_tokens: max(0, requested[length] - 1)}
    return requested


def _settle_lengths(
    decoding: Decoding, requested: dict[str, Any], limits: DecodingLimits
) -> Decoding:
    """Fit the default lengths to the limit, and to the lengths that were requested."""
    shortest = requested.get("min_new_tokens", 0)
    default_longest = max(min(decoding.max_new_tokens, limits.max_output_tokens), shortest)
    longest = requested.get("max_new_tokens", default_longest)
    if shortest > longest:
        raise _refusal("min_new_tokens", f"is {shortest}, over max_new_tokens, {longest}")
    return replace(
        decoding, max_new_tokens=longest, min_new_tokens=min(decoding.min_new_tokens, longest)
    )


def _settle_strategy(
    decoding: Decoding, requested: dict[str, Any], limits: DecodingLimits
) -> Decoding:
    """Choose between sampling and beam search, and fit the number of outputs to the choice."""
    is_greedy = decoding.temperature == 0
    wants_beams = requested.get("num_beams", 1) > 1
    if wants_beams and requested.get("do_sample") and not is_greedy:
        raise _refusal("num_beams", "cannot be over 1 with do_sample. Leave one of them out")
    samples = decoding.do_sample and not is_greedy and not wants_beams

    default_beams = 1 if samples or is_greedy else min(decoding.num_beams, limits.max_beams)
    beams = requested.get("num_beams", default_beams)

    max_outputs = limits.max_return_sequences
    if not samples:
        max_outputs = min(beams, max_outputs)
    outputs = requested.get("num_return_sequences", 1)
    if outputs > max_outputs:
        raise _refusal(
            "num_return_sequences", f"is {outputs}, over num_beams, {beams}. Add beams or do_sample"
        )
    return replace(
        decoding,
        do_sample=samples,
        num_beams=beams,
        num_return_sequences=min(decoding.num_return_sequences, max_outputs),
    )


def _refusal(name: str, problem: str) -> RequestError:
    return invalid(f"parameters.{name}", problem)


def parse_unless_text(value: Any, kind: Any) -> Any:
    """Read a string as JSON, unless the type `kind` wants text. V2 and flags send only strings.

    Any other value, and a string that is not JSON, is returned as it is for validation to judge.
    """
    if not isinstance(value, str):
        return value
    if kind == bool | list[str] and not value.startswith("["):  # as in true, or PERSON,EMAIL
        switches = {"true": True, "false": False}
        return switches.get(value.lower(), [name.strip() for name in value.split(",")])
    is_wanted_object = value.startswith("{") and dict[str, str] in get_args(kind)
    if is_wanted_object or not _wants_text(kind):
        with contextlib.suppress(orjson.JSONDecodeError):
            return orjson.loads(value)
    return value


def parse_parameter_flag(name: str, value: Any) -> Any:
    """Return the value of a parameter that came as a flag or a variable.

    For a list of strings, text that is not a JSON list is the list's only entry.
    """
    kind = FIELDS[name].type
    parsed = parse_unless_text(value, kind)
    if kind == list[str] | None and isinstance(value, str) and not isinstance(parsed, list):
        return [value]
    return parsed


def _wants_text(kind: Any) -> bool:
    if bool in get_args(kind):  # as in true, false or "never": the first two need parsing
        return False
    if get_origin(kind) in (Literal, Union, UnionType):
        return any(map(_wants_text, get_args(kind)))
    return kind is str or isinstance(kind, str)  # the second is a Literal's value
