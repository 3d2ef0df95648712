"""Encodes dataclasses as lines of JSON, for the sockets between processes.

A dataclass travels as an object with one more key, which names its class. Pickle is not used, so a
worker's line cannot run code in the front. A dict is not escaped, and one with that key would be
decoded as a dataclass. So JSON that a caller wrote must travel as a string.
"""

from __future__ import annotations

import hashlib
import json
from dataclasses import fields
from typing import Any, TypeVar

C = TypeVar("C", bound=type)

_CLASS_KEY = "__wire__"
# By name: each class, and the names of its tuple fields, which JSON turns into lists.
_CLASSES: dict[str, tuple[type, list[str]]] = {}


def wire(cls: C) -> C:
    """Register a dataclass, so that `decode` can rebuild it."""
    tuple_fields = [field.name for field in fields(cls) if str(field.type).startswith("tuple")]
    _CLASSES[cls.__name__] = cls, tuple_fields
    return cls


def encode(value: Any) -> bytes:
    """Return `value` as one line, with its newline. Raises ValueError for NaN or infinity."""
    line = json.dumps(value, default=_to_json_object, allow_nan=False, separators=(",", ":"))
    return line.encode() + b"\n"


def decode(line: bytes) -> Any:
    """Return the value that `encode` made this line from."""
    return json.loads(line, object_hook=_from_json_object)


def fingerprint(value: Any) -> str:
    """Return a hash that is equal for equal values. Fields with `compare=False` are left out."""
    return hashlib.sha256(json.dumps(value, default=_compared_values).encode()).hexdigest()


def _to_json_object(instance: Any) -> dict[str, Any]:
    return {_CLASS_KEY: type(instance).__name__, **vars(instance)}


def _from_json_object(members: dict[str, Any]) -> Any:
    if _CLASS_KEY not in members:
        return members
    cls, tuple_fields = _CLASSES[members.pop(_CLASS_KEY)]
    for name in tuple_fields:
        members[name] = tuple(members[name])
    return cls(**members)


def _compared_values(instance: Any) -> list[Any]:
    return [getattr(instance, field.name) for field in fields(instance) if field.compare]
