"""The request bodies of text-generation-inference, and what they mean to the Predictor."""

from typing import Annotated, Any

from pydantic import Field

from seqserve.request.errors import invalid
from seqserve.request.schema import Integer, Parameters, Request, Shape, SharedParameters

MAX_STOP_SEQUENCES = 16
# What seqserve cannot do, each with the value that asks for nothing.
UNSUPPORTED = {
    "adapter_id": None,
    "best_of": 1,
    "decoder_input_details": False,
    "frequency_penalty": 0,
    "grammar": None,
    "num_beams": 1,
    "top_n_tokens": 0,
    "typical_p": 1,
    "watermark": False,
}
Unsupported = Annotated[Any, Field(description="Refused, unless its value asks for nothing.")]
Stop = Annotated[str, Field(min_length=1, max_length=256)]


class TgiParameters(SharedParameters):
    details: bool | None = None
    return_full_text: bool | None = None
    stop: list[Stop] | None = Field(default=None, max_length=MAX_STOP_SEQUENCES)
    truncate: Integer | None = Field(default=None, ge=1, description="Keep the last tokens only.")

    adapter_id: Unsupported = None
    best_of: Unsupported = None
    decoder_input_details: Unsupported = None
    frequency_penalty: Unsupported = None
    grammar: Unsupported = None
    num_beams: Unsupported = None
    top_n_tokens: Unsupported = None
    typical_p: Unsupported = None
    watermark: Unsupported = None


class TgiBody(Shape):
    inputs: str
    parameters: TgiParameters | None = None
    stream: bool | None = Field(default=None, description="Read by `POST /` alone.")

    @property
    def asked(self) -> TgiParameters:
        return self.parameters or TgiParameters()

    def request(self) -> Request:
        asked = self.asked
        if not self.inputs.strip():
            raise invalid("inputs", "is empty")
        for name, neutral in UNSUPPORTED.items():
            if getattr(asked, name) not in (None, neutral):
                raise invalid(f"parameters.{name}", "is not supported on this route. Leave it out")
        given = asked.model_dump(include=set(SharedParameters.model_fields), exclude_none=True)
        # In TGI, any of these turns sampling on.
        if asked.top_k or asked.temperature not in (None, 1) or asked.top_p not in (None, 1):
            given.setdefault("do_sample", True)
        parameters = Parameters(**given, num_beams=1, num_return_sequences=1, on_error="fail")
        return Request(
            [self.inputs], parameters, keep_last=asked.truncate, how_to_truncate="set truncate"
        )
