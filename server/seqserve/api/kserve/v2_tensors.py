"""The Open Inference Protocol's tensors, to and from the V1 body."""

import struct
from typing import Any, Literal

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
from seqserve.contract.parameters import FIELDS
from seqserve.request.context import current_request_id
from seqserve.request.errors import MalformedRequestError, invalid
from seqserve.request.parameters import as_declared
from seqserve.request.schema import FIELD_NAMES, OWN_PARAMETERS, check_count, parse_json
from seqserve.request.shape import MAX_KEYS, validate

INPUTS = (*FIELD_NAMES, *OWN_PARAMETERS, "target", "id", "fields")
OUTPUTS = ("answer", "prediction")
# Clients add these. The first is read elsewhere, and the others have no effect.
_PROTOCOL_PARAMETERS = ("binary_data_output", "content_type", "priority")
_DOUBLE_PARAM, _UINT64_PARAM = 4, 5  # in Triton's InferParameter, and missing from KServe's


class _Part(BaseModel):
    model_config = ConfigDict(strict=True)


class _InputParameters(_Part):
    binary_data_size: int | None = Field(default=None, ge=0)


class _Input(_Part):
    name: Literal[INPUTS]  # type: ignore[valid-type]
    datatype: Literal["BYTES"]
    shape: list[int] = Field(min_length=1, max_length=2)
    data: list[Any] | None = None
    parameters: _InputParameters | None = None


class _OutputParameters(_Part):
    binary_data: bool | None = None


class _Output(_Part):
    name: Literal["answer", "prediction"]
    parameters: _OutputParameters | None = None


class InferBody(_Part):
    id: str | None = None
    inputs: list[_Input] = Field(min_length=1, max_length=len(INPUTS))
    outputs: list[_Output] | None = Field(default=None, max_length=len(OUTPUTS))
    parameters: dict[str, Any] | None = Field(default=None, max_length=MAX_KEYS)


def metadata(names: tuple[str, ...]) -> list[dict[str, Any]]:
    return [{"name": name, "datatype": "BYTES", "shape": [-1]} for name in names]


def parse_rest(body: bytes, json_length: str | None, model_name: str) -> InferRequest:
    """In place of KServe's parser, which answers bad input with a 500 or by echoing it."""
    try:
        position = len(body) if json_length is None else max(0, int(json_length))
    except ValueError:
        raise MalformedRequestError("Inference-Header-Content-Length is not a number.") from None
    header = validate(InferBody, parse_json(body[:position]))
    inputs = []
    for tensor in header.inputs:
        inputs.append(InferInput(tensor.name, tensor.shape, tensor.datatype, tensor.data))
        if tensor.parameters and (size := tensor.parameters.binary_data_size) is not None:
            inputs[-1]._raw_data = body[position : position + size]
            position += size
    outputs = [
        RequestedOutput(output.name, output.parameters.model_dump() if output.parameters else None)
        for output in header.outputs or ()
    ]
    return InferRequest(
        model_name, inputs, header.id, parameters=header.parameters, request_outputs=outputs
    )


def to_body(request: InferRequest, max_instances: int) -> dict[str, Any]:
    if any(output.name not in OUTPUTS for output in request.request_outputs or ()):
        raise invalid("outputs", "may name only answer and prediction")
    names = [tensor.name for tensor in request.inputs]
    if not names or len(set(names).intersection(INPUTS)) < len(names):
        raise invalid("inputs", "should be text, or context and question, each once")
    columns = [_strings(tensor, max_instances) for tensor in request.inputs]
    if len({len(column) for column in columns}) > 1:
        raise invalid("inputs", "should have the same number of elements")
    if "fields" in names:
        at = names.index("fields")
        columns[at] = [as_declared(item, dict) for item in columns[at]]
    rows = zip(*columns, strict=True)
    return {
        "instances": [dict(zip(names, row, strict=True)) for row in rows],
        "parameters": _parameters(request.parameters or {}),
    }


def to_response(request: InferRequest, predictions: list[dict[str, Any]]) -> InferResponse:
    columns = {
        "answer": [prediction.get("answer", "").encode() for prediction in predictions],
        "prediction": [orjson.dumps(prediction) for prediction in predictions],
    }
    names = [output.name for output in request.request_outputs or ()] or OUTPUTS
    outputs = [
        InferOutput(name, [len(predictions)], "BYTES", np.array(columns[name], dtype=object))
        for name in names
    ]
    return InferResponse(
        request.id or current_request_id(),
        request.model_name,
        outputs,
        # Over gRPC an array is always sent raw, and KServe fails if it is asked to as well.
        use_binary_outputs=bool(request.use_binary_outputs) and not request.from_grpc,
        requested_outputs=request.request_outputs,
    )


def _strings(tensor: InferInput, max_instances: int) -> list[Any]:
    field = f"inputs.{tensor.name}"
    if tensor.datatype != "BYTES":
        raise invalid(field, "should have the datatype BYTES")
    if not tensor.shape or list(tensor.shape[1:]) not in ([], [1]) or tensor.shape[0] < 1:
        raise invalid(field, "should have the shape [N] or [N,1], with N at least 1")
    count = tensor.shape[0]
    check_count(count, max_instances)
    items = tensor.data if tensor._raw_data is None else _unpack(tensor._raw_data, count)
    if items is None or len(items) != count:
        raise invalid(field, f"should have {count} elements, as its shape says")
    items = [item[0] if isinstance(item, list) and len(item) == 1 else item for item in items]
    try:
        return [item.decode() if isinstance(item, bytes) else item for item in items]
    except UnicodeDecodeError:
        raise MalformedRequestError(f"{field} is not valid UTF-8.", [{"field": field}]) from None


def _unpack(raw: bytes, count: int) -> list[bytes] | None:
    """Length-prefixed strings. Stops at `count`, however many more there are."""
    items = []
    end = 0
    for _ in range(count):
        start = end + 4
        end = start + int.from_bytes(raw[end:start], "little")
        items.append(raw[start:end])
    return items if end == len(raw) else None


def _value(value: Any) -> Any:
    if hasattr(value, "WhichOneof"):  # gRPC
        for unknown in UnknownFieldSet(value):
            if unknown.field_number == _DOUBLE_PARAM:
                return struct.unpack("<d", struct.pack("<Q", unknown.data))[0]
            if unknown.field_number == _UINT64_PARAM:
                return unknown.data
        kind = value.WhichOneof("parameter_choice")
        value = getattr(value, kind) if kind else None
    return value


def _parameters(sent: dict[str, Any]) -> dict[str, Any]:
    found = {
        name: _value(value) for name, value in sent.items() if name not in _PROTOCOL_PARAMETERS
    }
    microseconds = as_declared(found.pop("timeout", None), int)
    found |= {n: as_declared(found[n], FIELDS[n].type) for n in found.keys() & FIELDS.keys()}
    if microseconds:  # to Triton, 0 is no timeout
        if type(microseconds) not in (int, float) or microseconds < 0:
            raise invalid("parameters.timeout", "should be a number of microseconds")
        other = found.get("request_timeout")
        if other is None or (type(other) in (int, float) and other > microseconds / 1e6):
            found["request_timeout"] = microseconds / 1e6
    return found
