"""Each kind of constraint as one of llguidance's Lark grammars."""

import json
import re
import string
from collections.abc import Iterator
from typing import Any

from llguidance import LLMatcher

from seqserve.constraints.vocabulary import Vocabulary
from seqserve.contract.generation import Constraint

# Or it would allow just one way to spell text that is forced, and the model may have another.
_HEAD = '%llguidance {"no_forcing": true}\n'
_WHITE_SPACE = r"[ \n\t]{1,8}"  # bounded, since a small model can write spaces for ever
_LARK_PART = re.compile(r'("(?:[^"\\\n]|\\.)*")|(?://|#).*|/(?:[^/\\\n]|\\.)+/')
_NESTED = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_NAMED = ("properties", "patternProperties", "$defs", "definitions")
_MARKS = {"object": '{}":,', "array": "[],", "string": '"'}


class ConstraintError(Exception):
    """Its message follows the parameter's name."""


def to_lark(constraint: Constraint, vocabulary: Vocabulary) -> str:
    kind, text = constraint.kind, constraint.text
    if kind == "regex":
        return _HEAD + _regex(text, constraint.banned, vocabulary)
    if kind == "json_schema":
        schema = json.loads(text)
        require_writable("".join(_literals(schema)), vocabulary)
        options = {"whitespace_pattern": _WHITE_SPACE} | schema.get("x-guidance", {})
        return f"{_HEAD}start: %json {json.dumps(schema | {'x-guidance': options})}"
    literals = (part[1] for part in _LARK_PART.finditer(text) if part[1])
    require_writable("".join(map(_unquoted, literals)), vocabulary)
    return f"{text}\n{_HEAD}"  # so that an error has the caller's line number


def require_writable(text: str, vocabulary: Vocabulary) -> None:
    if lacking := vocabulary.lacks(text):
        named = " and ".join(map(repr, lacking[:5]))
        raise ConstraintError(f"needs {named}, which this model cannot write")


def _regex(pattern: str, banned: tuple[str, ...], vocabulary: Vocabulary) -> str:
    """Less the texts that the model cannot or may not write, so that it never starts on one."""
    (grammar,) = json.loads(LLMatcher.grammar_from_regex(pattern))["grammars"]
    whole = str(grammar["lark_grammar"]).removeprefix("start:")
    if unwanted := [*vocabulary.lacks(pattern + string.printable), *banned]:
        escaped = ("".join(f"\\x{{{ord(c):x}}}" for c in phrase) for phrase in unwanted)
        whole += f" & ~/(?s:.*)({'|'.join(escaped)})(?s:.*)/"
    return f"start: WHOLE\nWHOLE:{whole}"


def _literals(schema: Any) -> Iterator[str]:
    if isinstance(schema, list):
        for part in schema:
            yield from _literals(part)
    elif isinstance(schema, dict):
        kinds = schema.get("type", "object" if "properties" in schema else [])
        yield from (_MARKS.get(str(k), "") for k in (kinds if isinstance(kinds, list) else [kinds]))
        values = (schema.get("const"), schema.get("enum"), [*schema.get("properties", ())])
        yield from (json.dumps(v, ensure_ascii=False).strip("[]") for v in values if v)
        yield from _literals([schema.get(key) for key in _NESTED])
        yield from _literals([[*schema.get(key, {}).values()] for key in _NAMED])


def _unquoted(literal: str) -> str:
    try:
        return str(json.loads(literal))
    except ValueError:
        return ""  # llguidance says what is wrong with it
