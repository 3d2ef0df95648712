"""Converts V2's tensors to a V1 body, and V1's predictions back to tensors.

Every tensor has the datatype BYTES, and one element for each instance. An input tensor is a column
of the instances: `text` holds each one's text. The output `answer` holds each answer, and the
output `prediction` holds each whole prediction as JSON.
"""

import math
import struct
from typing import Any

import numpy as np
import orjson
from google.protobuf.unknown_fields import UnknownFieldSet
from pydantic import BaseModel, ConfigDict, Field

from seqserve.api.kserve.sdk import (
    InferInput,
    InferOutput,
    InferRequest,
    InferResponse,
    RequestedOutput,
)
from seqserve.contract.parameters import FIELDS, INSTANCE_PARAMETERS
from seqserve.request.context import current_request_id
from seqserve.request.errors import MalformedRequestError, invalid
from seqserve.request.parameters import parse_unless_text
from seqserve.request.schema import FIELD_NAMES, check_count, parse_json
from seqserve.request.shape import MAX_KEYS, validate

INPUTS = (*FIELD_NAMES, *INSTANCE_PARAMETERS, "target", "id", "fields")
OUTPUTS = ("answer", "prediction")
# Clients add these parameters. KServe's InferRequest reads the first, and the rest have no effect.
_PROTOCOL_PARAMETERS = ("binary_data_output", "content_type", "headers", "priority")
MAX_TENSORS = 64  # in a request. A subclass's `preprocess` may take any tensors.
# Triton's InferParameter message has these two protobuf fields, and KServe's lacks them.
_DOUBLE_PARAM_FIELD = 4
_UINT64_PARAM_FIELD = 5
_LENGTH_PREFIX_BYTES = 4  # in binary data, before each string


class _StrictShape(BaseModel):
    """The base of the JSON's objects. Types are not coerced, but unknown keys are allowed."""

    model_config = ConfigDict(strict=True)


class _InputParameters(_StrictShape):
    model_config = ConfigDict(extra="allow")  # they are for a subclass's hooks

    binary_data_size: int | None = Field(default=None, ge=0)


class _Input(_StrictShape):
    # These are not enums, since a subclass's hooks may take and give other tensors.
    name: str = Field(examples=list(INPUTS), description="A lone input may have any name.")
    datatype: str = Field(examples=["BYTES"])
    shape: list[int] = Field(max_length=8)
    data: list[Any] | None = None
    parameters: _InputParameters | None = None


class _OutputParameters(_StrictShape):
    binary_data: bool | None = None


class _Output(_StrictShape):
    name: str = Field(examples=list(OUTPUTS))
    parameters: _OutputParameters | None = None


class InferBody(_StrictShape):
    """The JSON of a V2 inference request. The binary data of its inputs may follow it."""

    id: str | None = None
    inputs: list[_Input] = Field(min_length=1, max_length=MAX_TENSORS)
    outputs: list[_Output] | None = Field(default=None, max_length=MAX_TENSORS)
    parameters: dict[str, Any] | None = Field(default=None, max_length=MAX_KEYS)


def tensor_metadata(names: tuple[str, ...]) -> list[dict[str, Any]]:
    """Return V2's description of the tensors with these names: strings, of any number."""
    return [{"name": name, "datatype": "BYTES", "shape": [-1]} for name in names]


def parse_rest(body: bytes, json_length: str | None, model_name: str) -> InferRequest:
    """Parse a REST body whose first `json_length` bytes are JSON. Raises RequestError.

    KServe's own parser is not used, because it answers bad input with a 500 or by echoing it.
    """
    try:
        offset = len(body) if json_length is None else max(0, int(json_length))
    except ValueError:
        raise MalformedRequestError("Inference-Header-Content-Length is not a number.") from None
    header = validate(InferBody, _reply_as_request(parse_json(body[:offset])))
    inputs = []
    for declared in header.inputs:
        parameters = declared.parameters.model_extra if declared.parameters else None
        tensor = InferInput(
            declared.name, declared.shape, declared.datatype, declared.data, parameters or None
        )
        size = declared.parameters.binary_data_size if declared.parameters else None
        if size is not None:
            tensor._raw_data = body[offset : offset + size]
            offset += size
        inputs.append(tensor)
    outputs = [
        RequestedOutput(output.name, output.parameters.model_dump() if output.parameters else None)
        for output in header.outputs or ()
    ]
    return InferRequest(
        model_name, inputs, header.id, parameters=header.parameters, request_outputs=outputs
    )


def _reply_as_request(body: Any) -> Any:
    """An InferenceGraph's step hands over the reply of the one before, whose outputs have data."""
    if not isinstance(body, dict) or "inputs" in body or "model_name" not in body:
        return body
    return {"id": body.get("id"), "inputs": body.get("outputs")}


def unpack_binary_inputs(request: InferRequest) -> None:
    """Move the strings of binary BYTES tensors into their `data`, where a hook will look."""
    for tensor in request.inputs:
        if tensor.datatype == "BYTES" and tensor._raw_data is not None:
            strings = _unpack_strings(tensor._raw_data, math.prod(tensor.shape))
            if strings is None:
                raise invalid("inputs", "should have as many elements as their shapes say")
            try:
                tensor.data = [string.decode() for string in strings]
            except UnicodeDecodeError:  # they are no text, and perhaps the hook knows what they are
                tensor.data = strings
            tensor._raw_data = None


def check_outputs(request: InferRequest) -> None:
    """Raise RequestError if the request asks for an output that seqserve does not have."""
    if any(output.name not in OUTPUTS for output in request.request_outputs or ()):
        raise invalid("outputs", "may name only answer and prediction")


def to_body(request: InferRequest, max_instances: int) -> dict[str, Any]:
    """Return the V1 body that asks for the same as a V2 request. Raises RequestError."""
    columns = {
        name: _read_column(name, tensor, max_instances)
        for name, tensor in _inputs_by_role(request.inputs).items()
    }
    if len({len(column) for column in columns.values()}) > 1:
        raise invalid("inputs", "should have the same number of elements")
    if "fields" in columns:  # each element is an object, written as JSON
        columns["fields"] = [parse_unless_text(element, dict) for element in columns["fields"]]
    rows = zip(*columns.values(), strict=True)
    return {
        "instances": [dict(zip(columns, row, strict=True)) for row in rows],
        "parameters": _to_v1_parameters(request.parameters or {}),
    }


def to_response(request: InferRequest, predictions: list[Any]) -> InferResponse:
    """Return the predictions as the outputs that `request` names, or as both if it names none."""
    columns = {
        "answer": [prediction.get("answer", "").encode() for prediction in predictions],
        "prediction": [orjson.dumps(prediction) for prediction in predictions],
    }
    requested = [output.name for output in request.request_outputs or ()] or OUTPUTS
    names = [name for name in requested if name in columns]  # `postprocess` may add the others
    outputs = [
        InferOutput(name, [len(predictions)], "BYTES", np.array(columns[name], dtype=object))
        for name in names
    ]
    return InferResponse(
        request.id or current_request_id(),
        request.model_name,
        outputs,
        # Over gRPC an array is always sent raw, and KServe fails if it is also asked to do so.
        use_binary_outputs=bool(request.use_binary_outputs) and not request.from_grpc,
        requested_outputs=request.request_outputs,
    )


def _inputs_by_role(tensors: list[InferInput]) -> dict[str, InferInput]:
    """Return the tensors under the names of the instances' keys. Raises RequestError."""
    by_name = {tensor.name: tensor for tensor in tensors}
    if len(by_name) == len(tensors):
        if by_name.keys() == set(OUTPUTS):  # they are the outputs of another seqserve
            return {"text": by_name["answer"]}
        if by_name and by_name.keys() <= set(INPUTS):
            return by_name
        if len(tensors) == 1:  # many clients call it input-0, or whatever their last model did
            return {"text": tensors[0]}
    raise invalid("inputs", "should be text, or context and question, each once")


def _read_column(name: str, tensor: InferInput, max_instances: int) -> list[Any]:
    """Return a tensor's elements as a flat list, with bytes decoded. Raises RequestError."""
    field = f"inputs.{name}"
    if tensor.datatype != "BYTES":
        raise invalid(field, "should have the datatype BYTES")
    if not tensor.shape or list(tensor.shape[1:]) not in ([], [1]) or tensor.shape[0] < 1:
        raise invalid(field, "should have the shape [N] or [N,1], with N at least 1")
    count = tensor.shape[0]
    check_count(count, max_instances)
    elements = tensor.data if tensor._raw_data is None else _unpack_strings(tensor._raw_data, count)
    if isinstance(elements, np.ndarray):  # which a hook may have put there
        elements = elements.ravel().tolist()
    if elements is None or len(elements) != count:
        raise invalid(field, f"should have {count} elements, as its shape says")
    try:
        return [_decode_element(element) for element in elements]
    except UnicodeDecodeError:
        raise MalformedRequestError(f"{field} is not valid UTF-8.", [{"field": field}]) from None


def _decode_element(element: Any) -> Any:
    if isinstance(element, list) and len(element) == 1:  # a row of a tensor of shape [N,1]
        element = element[0]
    return element.decode() if isinstance(element, bytes) else element


def _unpack_strings(raw: bytes, count: int) -> list[bytes] | None:
    """Return the length-prefixed strings in `raw`, or None unless it has exactly `count` of them.

    It never reads more than `count`, however many more there are.
    """
    if not 0 <= count * _LENGTH_PREFIX_BYTES <= len(raw):
        return None
    strings = []
    offset = 0
    for _ in range(count):
        start = offset + _LENGTH_PREFIX_BYTES
        length = int.from_bytes(raw[offset:start], "little")
        offset = start + length
        strings.append(raw[start:offset])
    return strings if offset == len(raw) else None


def _to_v1_parameters(v2_parameters: dict[str, Any]) -> dict[str, Any]:
    """Give each parameter its declared type, and turn Triton's `timeout` into `request_timeout`."""
    parameters = {
        name: _unwrap_grpc_parameter(value)
        for name, value in v2_parameters.items()
        if name not in _PROTOCOL_PARAMETERS
    }
    microseconds = parse_unless_text(parameters.pop("timeout", None), int)
    for name in parameters.keys() & FIELDS.keys():
        parameters[name] = parse_unless_text(parameters[name], FIELDS[name].type)
    if microseconds:  # to Triton, 0 means no timeout
        if not _is_number(microseconds) or microseconds < 0:
            raise invalid("parameters.timeout", "should be a number of microseconds")
        seconds = microseconds / 1e6
        # The shorter timeout wins. A `request_timeout` of the wrong type stays, to be refused.
        request_timeout = parameters.get("request_timeout")
        if request_timeout is None or (_is_number(request_timeout) and request_timeout > seconds):
            parameters["request_timeout"] = seconds
    return parameters


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)  # `isinstance` would let a bool pass


def _unwrap_grpc_parameter(value: Any) -> Any:
    """Return the value inside a protobuf InferParameter. Any other value is returned as it is."""
    if not hasattr(value, "WhichOneof"):
        return value
    for unknown in UnknownFieldSet(value):
        if unknown.field_number == _DOUBLE_PARAM_FIELD:  # protobuf gives its 64 bits as an integer
            return struct.unpack("<d", struct.pack("<Q", unknown.data))[0]
        if unknown.field_number == _UINT64_PARAM_FIELD:
            return unknown.data
    chosen_field = value.WhichOneof("parameter_choice")
    return getattr(value, chosen_field) if chosen_field else None
