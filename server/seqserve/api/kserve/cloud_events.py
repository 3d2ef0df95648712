"""CloudEvents on V1. As with KServe's own models, a request that is an event gets one back.

A structured event is a JSON object that has its attributes beside its `data`. A binary event has
only the data in its body, and its attributes in `ce-` headers. The cloudevents library is not used,
because it would parse and write the JSON a second time, and raise errors of its own.
"""

import os
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from starlette.responses import Response

from seqserve.api.http.responses import json_response

_STRUCTURED_KEYS = {"specversion", "id", "source", "type", "data"}


def is_structured(body: Any) -> bool:
    """Return whether a JSON body is a structured event."""
    return isinstance(body, dict) and body.keys() >= _STRUCTURED_KEYS


def is_binary(headers: Mapping[str, str]) -> bool:
    """Return whether a request with these headers is a binary event."""
    return "ce-specversion" in headers


def structured_response(data: Any, model_name: str) -> Response:
    """Return a reply that is a structured event from this model."""
    response = json_response(_attributes(model_name) | {"data": data})
    response.headers["content-type"] = "application/cloudevents+json"
    return response


def binary_response(data: Any, model_name: str) -> Response:
    """Return a reply that is a binary event from this model."""
    headers = {f"ce-{name}": value for name, value in _attributes(model_name).items()}
    return json_response(data, headers=headers)


def _attributes(model_name: str) -> dict[str, str]:
    return {
        "specversion": "1.0",
        "id": str(uuid.uuid4()),
        "source": os.environ.get("CE_SOURCE", f"io.kserve.inference.{model_name}"),
        "type": os.environ.get("CE_TYPE", "io.kserve.inference.response"),
        "time": datetime.now(UTC).isoformat(),
    }
