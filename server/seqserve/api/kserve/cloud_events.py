"""CloudEvents on V1, as KServe's own models take them: an event in, and an event out.

The cloudevents library would parse and write the JSON a second time, and raise its own errors.
"""

import os
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from starlette.responses import Response

from seqserve.api.http.responses import json_response

_STRUCTURED = {"specversion", "id", "source", "type", "data"}


def unwrap(body: Any) -> tuple[Any, bool]:
    """The predict body, and whether it came in a structured event."""
    is_event = isinstance(body, dict) and body.keys() >= _STRUCTURED
    return (body["data"], True) if is_event else (body, False)


def respond(reply: Any, name: str, is_structured: bool, sent: Mapping[str, str]) -> Response:
    if not is_structured and "ce-specversion" not in sent:
        return json_response(reply)
    attributes = {
        "specversion": "1.0",
        "id": str(uuid.uuid4()),
        "source": os.environ.get("CE_SOURCE", f"io.kserve.inference.{name}"),
        "type": os.environ.get("CE_TYPE", "io.kserve.inference.response"),
        "time": datetime.now(UTC).isoformat(),
    }
    if not is_structured:
        return json_response(reply, headers={f"ce-{n}": value for n, value in attributes.items()})
    response = json_response(attributes | {"data": reply})
    response.headers["content-type"] = "application/cloudevents+json"
    return response
