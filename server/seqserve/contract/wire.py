"""Dataclasses as lines of JSON. No pickle: a worker's line cannot run code in the front.

A dict is taken as it is, so JSON that a caller wrote must travel as a string.
"""

from __future__ import annotations

import hashlib
import json
from dataclasses import fields
from typing import Any, TypeVar

K = TypeVar("K", bound=type)

_TAG = "__wire__"
_KINDS: dict[str, tuple[type, list[str]]] = {}  # each with its fields that are tuples


def wire(kind: K) -> K:
    """Lets a dataclass cross between processes."""
    _KINDS[kind.__name__] = kind, [f.name for f in fields(kind) if str(f.type).startswith("tuple")]
    return kind


def encode(value: Any) -> bytes:
    line = json.dumps(value, default=_tagged, allow_nan=False, separators=(",", ":"))
    return line.encode() + b"\n"


def decode(line: bytes) -> Any:
    return json.loads(line, object_hook=_untagged)


def fingerprint(value: Any) -> str:
    """Equal for equal values. It covers every field but those declared with `compare=False`."""
    return hashlib.sha256(json.dumps(value, default=_compared).encode()).hexdigest()


def _tagged(value: Any) -> dict[str, Any]:
    return {_TAG: type(value).__name__, **vars(value)}


def _untagged(found: dict[str, Any]) -> Any:
    if _TAG not in found:
        return found
    kind, tuples = _KINDS[found.pop(_TAG)]
    return kind(**{**found, **{name: tuple(found[name]) for name in tuples}})


def _compared(value: Any) -> list[Any]:
    return [getattr(value, field.name) for field in fields(value) if field.compare]
