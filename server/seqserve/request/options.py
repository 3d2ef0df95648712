"""A V1 body's `options`, which came from genienlp: lists with an entry for each decoding pass."""

from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field

from seqserve.contract.parameters import Decoding, fields_of
from seqserve.request.errors import RequestError, invalid
from seqserve.request.parameters import DecodingLimits, Parameters, resolve
from seqserve.request.shape import MAX_KEYS, NAME_CHARS, Integer, Shape, given, validate

T = TypeVar("T")

_RENAMED = {
    "num_outputs": "num_return_sequences",
    "max_output_length": "max_new_tokens",
    "min_output_length": "min_new_tokens",
}


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Passes = Annotated[list[T], Field(min_length=1, max_length=MAX_KEYS), BeforeValidator(_listed)]


class Options(Shape):
    """genienlp's decoding options. A list has an entry for each pass, or one for all."""

    num_outputs: Passes[Integer] | None = None
    temperature: Passes[float] | None = None
    top_k: Passes[Integer] | None = None
    top_p: Passes[float] | None = None
    repetition_penalty: Passes[float] | None = None
    num_beams: Passes[Integer] | None = None
    num_beam_groups: Passes[Integer] | None = None
    diversity_penalty: Passes[float] | None = None
    no_repeat_ngram_size: Passes[Integer] | None = None
    max_output_length: Integer | None = Field(default=None, ge=2)
    min_output_length: Integer | None = Field(default=None, ge=0)
    src_locale: str | None = Field(default=None, max_length=NAME_CHARS)
    tgt_locale: str | None = Field(default=None, max_length=NAME_CHARS)


def parameter_names(options: dict[str, Any]) -> set[str]:
    """Those that these options stand for."""
    names = {_RENAMED.get(name, name) for name in options}
    return names | {"do_sample"} if "temperature" in names else names


def passes(
    options: dict[str, Any],
    asked: dict[str, Any],
    defaults: dict[str, Any],
    limits: DecodingLimits,
    over_options: dict[str, Any] | None = None,
) -> list[Decoding]:
    """The options stand in for the model's defaults, so `parameters` win over them."""
    lists = {name: value for name, value in options.items() if isinstance(value, list)}
    count = max(map(len, lists.values()), default=1)
    for name, values in lists.items():
        if len(values) not in (1, count):
            raise invalid(f"options.{name}", f"should have one entry, or {count} as the others do")
    found = []
    for number in range(count):
        own = _parameters(options | {n: v[number % len(v)] for n, v in lists.items()}, limits)
        found.append(resolve(asked, defaults | own | (over_options or {}), limits))
    if (outputs := sum(one.num_return_sequences for one in found)) > limits.max_return_sequences:
        raise invalid(
            "options.num_outputs", f"sums to {outputs}; the limit is {limits.max_return_sequences}"
        )
    return found


def _parameters(options: dict[str, Any], limits: DecodingLimits) -> dict[str, Any]:
    """One pass, in our own names."""
    if options.get("num_beam_groups", 1) != 1:
        raise invalid("options.num_beam_groups", "should be 1: there is no diverse beam search")
    own = fields_of(Decoding, {_RENAMED.get(name, name): value for name, value in options.items()})
    for name in {"max_new_tokens", "min_new_tokens"} & own.keys():
        own[name] = max(0, own[name] - 1)  # genienlp counts the decoder's start token
    if "temperature" in own:
        own |= {"do_sample": own["temperature"] != 0, "temperature": own["temperature"] or 1.0}
    try:
        # A minimum gives way to the maximum, as in genienlp.
        resolve(given(validate(Parameters, own | {"min_new_tokens": None})), {}, limits)
    except RequestError as error:
        message = error.message.removeprefix("parameters.")
        for theirs, ours in _RENAMED.items():
            message = message.replace(ours, theirs)
        name, _, problem = message.rstrip(".").partition(" ")
        raise invalid(f"options.{name}", problem) from None
    return own
