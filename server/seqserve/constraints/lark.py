"""Writes a regular expression, a JSON schema or a grammar in llguidance's dialect of Lark.

It also refuses a constraint that needs a character which the model cannot write, as T5 cannot `{`.
"""

import json
import re
import string
from collections.abc import Iterator
from typing import Any

from llguidance import LLMatcher

from seqserve.constraints.vocabulary import Vocabulary
from seqserve.contract.generation import Constraint

# Without this, llguidance allows only one tokenization of forced text, and a model may use another.
_OPTIONS = '%llguidance {"no_forcing": true}\n'
_JSON_WHITE_SPACE = r"[ \n\t]{1,8}"  # bounded, since a small model can write spaces for ever
# Captures a grammar's string literals. It also matches comments and /patterns/, so as to skip any
# quotes in those.
_LARK_LITERAL = re.compile(r'("(?:[^"\\\n]|\\.)*")|(?://|#).*|/(?:[^/\\\n]|\\.)+/')
# JSON Schema's keywords whose value is a schema or a list of them, and those whose value is a dict.
_SUBSCHEMA_KEYS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_NAMED_SUBSCHEMA_KEYS = ("properties", "patternProperties", "$defs", "definitions")
_PUNCTUATION_BY_TYPE = {"object": '{}":,', "array": "[],", "string": '"'}
_MAX_NAMED_CHARACTERS = 5  # in an error's message


class ConstraintError(Exception):
    """A constraint cannot be used. The message is the rest of a sentence about its parameter."""


def to_lark(constraint: Constraint, vocabulary: Vocabulary) -> str:
    """Return the constraint as a grammar. Raises ConstraintError if the model cannot write it."""
    if constraint.kind == "regex":
        return _OPTIONS + _regex_rules(constraint.text, constraint.banned, vocabulary)

    if constraint.kind == "json_schema":
        schema = json.loads(constraint.text)
        require_writable("".join(_schema_literals(schema)), vocabulary)
        guidance = {"whitespace_pattern": _JSON_WHITE_SPACE} | schema.get("x-guidance", {})
        return f"{_OPTIONS}start: %json {json.dumps(schema | {'x-guidance': guidance})}"

    literals = (match[1] for match in _LARK_LITERAL.finditer(constraint.text) if match[1])
    require_writable("".join(map(_unquote, literals)), vocabulary)
    # The options go last, so that an error has the caller's own line number.
    return f"{constraint.text}\n{_OPTIONS}"


def require_writable(text: str, vocabulary: Vocabulary) -> None:
    """Raise ConstraintError if the model cannot write some character of this text."""
    if lacking := vocabulary.unwritable_characters(text):
        named = " and ".join(map(repr, lacking[:_MAX_NAMED_CHARACTERS]))
        raise ConstraintError(f"needs {named}, which this model cannot write")


def _regex_rules(pattern: str, banned: tuple[str, ...], vocabulary: Vocabulary) -> str:
    """Return rules for the pattern's matches that have nothing unwritable or banned in them.

    Leaving those out means that the model never starts a match which it could not finish.
    """
    (grammar,) = json.loads(LLMatcher.grammar_from_regex(pattern))["grammars"]
    terminal = str(grammar["lark_grammar"]).removeprefix("start:")
    excluded = [*vocabulary.unwritable_characters(pattern + string.printable), *banned]
    if excluded:
        alternatives = "|".join(map(_escape, excluded))
        terminal += f" & ~/(?s:.*)({alternatives})(?s:.*)/"
    return f"start: WHOLE\nWHOLE:{terminal}"


def _escape(text: str) -> str:
    r"""Return a pattern for exactly this text, with each character written as \x{HEX}."""
    return "".join(rf"\x{{{ord(char):x}}}" for char in text)


def _schema_literals(schema: Any) -> Iterator[str]:
    """Yield the fixed text of a schema, or of a list of them: punctuation, constants and keys."""
    if isinstance(schema, list):
        for subschema in schema:
            yield from _schema_literals(subschema)
    if not isinstance(schema, dict):
        return

    types = schema.get("type", "object" if "properties" in schema else [])
    if not isinstance(types, list):
        types = [types]
    for type_ in types:
        yield _PUNCTUATION_BY_TYPE.get(str(type_), "")
    for value in (schema.get("const"), schema.get("enum"), list(schema.get("properties", ()))):
        if value:
            yield json.dumps(value, ensure_ascii=False).strip("[]")
    for key in _SUBSCHEMA_KEYS:
        yield from _schema_literals(schema.get(key))
    for key in _NAMED_SUBSCHEMA_KEYS:
        yield from _schema_literals(list(schema.get(key, {}).values()))


def _unquote(literal: str) -> str:
    try:
        return str(json.loads(literal))
    except ValueError:
        return ""  # llguidance will say what is wrong with it
