"""Merges a request's parameters with the model's defaults, which always give way."""

from dataclasses import dataclass, fields, replace
from typing import Any

from seqserve.contract.generation import Decoding
from seqserve.request.errors import RequestError, invalid
from seqserve.request.schema import Parameters

_NAMES = [field.name for field in fields(Decoding)]


@dataclass(frozen=True)
class DecodingLimits:
    max_output_tokens: int
    max_beams: int
    max_return_sequences: int


def resolve(asked: Parameters, defaults: dict[str, Any], limits: DecodingLimits) -> Decoding:
    given = {name: value for name in _NAMES if (value := getattr(asked, name)) is not None}
    for name, limit in (
        ("max_new_tokens", limits.max_output_tokens),
        ("min_new_tokens", limits.max_output_tokens),
        ("num_beams", limits.max_beams),
        ("num_return_sequences", limits.max_return_sequences),
    ):
        if given.get(name, 0) > limit:
            raise _refuse(name, f"is {given[name]}; the limit is {limit}")
    merged = Decoding(**defaults | given)
    return _with_strategy(_with_lengths(merged, asked, limits), asked, limits)


def _with_lengths(merged: Decoding, asked: Parameters, limits: DecodingLimits) -> Decoding:
    most = asked.max_new_tokens or max(
        min(merged.max_new_tokens, limits.max_output_tokens), asked.min_new_tokens or 0
    )
    if (asked.min_new_tokens or 0) > most:
        raise _refuse("min_new_tokens", f"is {asked.min_new_tokens}, over max_new_tokens, {most}")
    return replace(merged, max_new_tokens=most, min_new_tokens=min(merged.min_new_tokens, most))


def _with_strategy(merged: Decoding, asked: Parameters, limits: DecodingLimits) -> Decoding:
    greedy = merged.temperature == 0
    wants_beams = (asked.num_beams or 1) > 1
    if wants_beams and asked.do_sample and not greedy:
        raise _refuse("num_beams", "cannot be over 1 with do_sample. Leave one of them out")
    sample = merged.do_sample and not greedy and not wants_beams
    beams = asked.num_beams or (1 if sample or greedy else min(merged.num_beams, limits.max_beams))
    most = limits.max_return_sequences if sample else min(beams, limits.max_return_sequences)
    if (asked.num_return_sequences or 1) > most:
        raise _refuse(
            "num_return_sequences",
            f"is {asked.num_return_sequences}, over num_beams, {beams}. Add beams or do_sample",
        )
    return replace(
        merged,
        do_sample=sample,
        num_beams=beams,
        num_return_sequences=min(merged.num_return_sequences, most),
    )


def _refuse(name: str, problem: str) -> RequestError:
    return invalid(f"parameters.{name}", problem)
