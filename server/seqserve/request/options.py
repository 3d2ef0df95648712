"""A V1 body's `options`, which are genienlp's way to ask for decoding.

genienlp runs an instance once for each entry of these lists, and each run is called a pass. This
module turns the options into a Decoding for each pass.
"""

from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field

from seqserve.contract.parameters import Decoding, fields_of
from seqserve.request.errors import RequestError, invalid
from seqserve.request.parameters import DecodingLimits, Parameters, resolve_decoding
from seqserve.request.shape import MAX_KEYS, NAME_CHARS, Integer, Shape, non_null_fields, validate

T = TypeVar("T")

# The options whose parameters have other names.
_PARAMETER_OF_OPTION = {
    "num_outputs": "num_return_sequences",
    "max_output_length": "max_new_tokens",
    "min_output_length": "min_new_tokens",
}


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


PerPass = Annotated[list[T], Field(min_length=1, max_length=MAX_KEYS), BeforeValidator(_as_list)]


class Options(Shape):
    """genienlp's decoding options. A list has an entry for each pass, or one for all."""

    num_outputs: PerPass[Integer] | None = None
    temperature: PerPass[float] | None = None
    top_k: PerPass[Integer] | None = None
    top_p: PerPass[float] | None = None
    repetition_penalty: PerPass[float] | None = None
    num_beams: PerPass[Integer] | None = None
    num_beam_groups: PerPass[Integer] | None = None
    diversity_penalty: PerPass[float] | None = None
    no_repeat_ngram_size: PerPass[Integer] | None = None
    max_output_length: Integer | None = Field(default=None, ge=2)
    min_output_length: Integer | None = Field(default=None, ge=0)
    src_locale: str | None = Field(default=None, max_length=NAME_CHARS)
    tgt_locale: str | None = Field(default=None, max_length=NAME_CHARS)


def parameters_set_by(options: dict[str, Any]) -> set[str]:
    """Return the names of the parameters that these options set."""
    names = {_PARAMETER_OF_OPTION.get(name, name) for name in options}
    if "temperature" in names:  # genienlp samples unless it is 0
        names.add("do_sample")
    return names


def resolve_passes(
    options: dict[str, Any],
    requested: dict[str, Any],
    defaults: dict[str, Any],
    limits: DecodingLimits,
    over_options: dict[str, Any] | None = None,
) -> list[Decoding]:
    """Return the decoding of each pass. Raises RequestError.

    From the weakest up, the sources are the model's `defaults`, the `options`, the settings in
    `over_options`, and the `requested` parameters.
    """
    decodings = []
    for pass_options in _split_into_passes(options):
        pass_defaults = defaults | _as_parameters(pass_options, limits) | (over_options or {})
        decodings.append(resolve_decoding(requested, pass_defaults, limits))
    outputs = sum(decoding.num_return_sequences for decoding in decodings)
    if outputs > limits.max_return_sequences:
        raise invalid(
            "options.num_outputs", f"sums to {outputs}; the limit is {limits.max_return_sequences}"
        )
    return decodings


def _split_into_passes(options: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the options of each pass, with a single value in place of each list."""
    lists = {name: value for name, value in options.items() if isinstance(value, list)}
    count = max(map(len, lists.values()), default=1)
    split = [dict(options) for _ in range(count)]
    for name, values in lists.items():
        if len(values) not in (1, count):
            raise invalid(f"options.{name}", f"should have one entry, or {count} as the others do")
        for number, pass_options in enumerate(split):
            pass_options[name] = values[0] if len(values) == 1 else values[number]
    return split


def _as_parameters(options: dict[str, Any], limits: DecodingLimits) -> dict[str, Any]:
    """Return the parameters that one pass's options mean. Raises RequestError."""
    if options.get("num_beam_groups", 1) != 1:
        raise invalid("options.num_beam_groups", "should be 1: there is no diverse beam search")
    renamed = {_PARAMETER_OF_OPTION.get(name, name): value for name, value in options.items()}
    parameters = fields_of(Decoding, renamed)
    for name in ("max_new_tokens", "min_new_tokens"):
        if name in parameters:  # genienlp counts the decoder's start token
            parameters[name] = max(0, parameters[name] - 1)
    if "temperature" in parameters:
        parameters["do_sample"] = parameters["temperature"] != 0
        parameters["temperature"] = parameters["temperature"] or 1.0
    try:
        # The minimum is not checked, since it gives way to the maximum, as in genienlp.
        checked = validate(Parameters, parameters | {"min_new_tokens": None})
        resolve_decoding(non_null_fields(checked), {}, limits)
    except RequestError as error:
        raise _as_error_of_option(error) from None
    return parameters


def _as_error_of_option(error: RequestError) -> RequestError:
    """Reword the refusal of a parameter with the names that the caller used."""
    message = error.message.removeprefix("parameters.")
    for option, parameter in _PARAMETER_OF_OPTION.items():
        message = message.replace(parameter, option)
    name, _, problem = message.rstrip(".").partition(" ")
    return invalid(f"options.{name}", problem)
