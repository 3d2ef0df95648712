"""A row's result, and its parts as the cells of a table."""

import json
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from seqserve.formats.tables import column_key

Line = dict[str, Any]  # a prediction or an error, with the row's own cells under `input`

SOURCE = ("source_file", "source_row")
OF_A_MENTION = ("text", "start", "end", "id", "title", "types", "probability", "catalog", "fields")
MENTION = tuple(f"entity_{key}" for key in OF_A_MENTION)
_SPREAD = ("usage", "score", "input", "code", "details", "row")


def by_mention(line: Line) -> Iterator[Line]:
    """One with no mention still has a line."""
    rest = {key: value for key, value in line.items() if key != "entities"}
    for entity in line.get("entities") or [{}]:
        own = entity | {"types": " | ".join(entity.get("types", ())) or None}
        yield rest | {name: own.get(key) for name, key in zip(MENTION, OF_A_MENTION, strict=True)}


def cells_of(line: Line, names: Collection[str], inputs: Collection[str]) -> dict[str, Any]:
    """Under `more` is all that has no column among these `names`, or the `inputs`."""
    more = {k: v for k, v in line.items() if v and k not in names and k not in _SPREAD}
    if others := {k: v for k, v in line.get("input", {}).items() if k not in inputs}:
        more["input"] = others
    own = {"more": more, "error_code": line.get("code")}
    return {**line, **line.get("usage", {}), **line.get("score", {}), **own}


def free_names(taken: Iterable[str], wanted: Iterable[str]) -> list[str]:
    """Where the input has a column of that name, ours starts with `seqserve_`."""
    keys, found = set(map(column_key, taken)), []
    for name in wanted:
        while column_key(name) in keys:
            name = f"seqserve_{name}"
        keys.add(column_key(name))
        found.append(name)
    return found


def warning_codes(line: Line) -> list[str]:
    return list(dict.fromkeys(warning["code"] for warning in line.get("warnings", ())))


def as_text(value: Any) -> str | None:
    """Valid Unicode. What is not text becomes its JSON."""
    text = value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)
    return text if not text or text.isascii() else text.encode(errors="backslashreplace").decode()
