"""genienlp's decoding options: lists with an entry for each pass."""

from typing import Any

from seqserve.contract.generation import Decoding
from seqserve.request.errors import RequestError, invalid
from seqserve.request.parameters import DecodingLimits, resolve
from seqserve.request.schema import Options, Parameters, validate

DEFAULTS: dict[str, Any] = {
    "num_outputs": [1],
    "temperature": [0.0],
    "top_k": [0],
    "top_p": [1.0],
    "repetition_penalty": [1.0],
    "num_beams": [1],
    "num_beam_groups": [1],
    "diversity_penalty": [0.0],
    "no_repeat_ngram_size": [0],
    "max_output_length": 150,
    "min_output_length": 3,
}
_RENAMED = {
    "num_outputs": "num_return_sequences",
    "max_output_length": "max_new_tokens",
    "min_output_length": "min_new_tokens",
}


def given(options: Options | None) -> dict[str, Any]:
    return options.model_dump(exclude_none=True) if options else {}


def passes(
    options: dict[str, Any], asked: Parameters, defaults: dict[str, Any], limits: DecodingLimits
) -> list[Decoding]:
    """The options stand in for the model's defaults, so `parameters` win over them."""
    if not options:
        return [resolve(asked, defaults, limits)]
    lists = {name: value for name, value in options.items() if isinstance(value, list)}
    count = max(map(len, lists.values()), default=1)
    for name, values in lists.items():
        if len(values) not in (1, count):
            raise invalid(f"options.{name}", f"should have one entry, or {count} as the others do")
    found = []
    for number in range(count):
        own = _parameters(options | {n: v[number % len(v)] for n, v in lists.items()}, limits)
        found.append(resolve(asked, defaults | own, limits))
    if (outputs := sum(one.num_return_sequences for one in found)) > limits.max_return_sequences:
        raise invalid(
            "options.num_outputs", f"sums to {outputs}; the limit is {limits.max_return_sequences}"
        )
    return found


def _parameters(options: dict[str, Any], limits: DecodingLimits) -> dict[str, Any]:
    """One pass, in our own names."""
    if options.get("num_beam_groups", 1) != 1:
        raise invalid("options.num_beam_groups", "should be 1: there is no diverse beam search")
    own = {_RENAMED.get(name, name): value for name, value in options.items()}
    own = {name: value for name, value in own.items() if name in Parameters.model_fields}
    for name in {"max_new_tokens", "min_new_tokens"} & own.keys():
        own[name] = max(0, own[name] - 1)  # genienlp counts the decoder's start token
    if "temperature" in own:
        own |= {"do_sample": own["temperature"] != 0, "temperature": own["temperature"] or 1.0}
    try:
        # A minimum gives way to the maximum, as in genienlp.
        resolve(validate(Parameters, own | {"min_new_tokens": None}), {}, limits)
    except RequestError as error:
        message = error.message.removeprefix("parameters.")
        for theirs, ours in _RENAMED.items():
            message = message.replace(ours, theirs)
        name, _, problem = message.rstrip(".").partition(" ")
        raise invalid(f"options.{name}", problem) from None
    return own
