"""What `--help` says of a setting: the form of its value, its description and its default."""

from dataclasses import fields
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from pydantic import ByteSize

from seqserve.commands.parser import SWITCHES
from seqserve.contract.parameters import FIELDS, Decoding
from seqserve.settings import DECLARATIONS, Settings

# What stands for a value of each type. For text, the setting's name gives a better word.
_METAVAR_OF_TYPE = {
    int: "N",
    float: "NUMBER",
    ByteSize: "SIZE",
    tuple: "A,B",
    list: "JSON",
    dict: "JSON",
}
_DECODING_NAMES = frozenset(field.name for field in fields(Decoding))


def metavar(name: str) -> str:
    """Return what stands for the setting's value: N, JSON, fail|partial, or a word of its name."""
    if f"--{name}" in SWITCHES:
        return "[true|false]"
    kinds = _alternatives(Settings.model_fields[name].annotation)
    words: list[str] = []
    for kind in kinds:
        if kind is bool:
            words += ["true", "false"]
        elif get_origin(kind) is Literal:
            words += get_args(kind)
    if words:
        return "|".join(words)
    first_type = get_origin(kinds[0]) or kinds[0]
    last_word = name.rpartition("_")[2]
    return _METAVAR_OF_TYPE.get(first_type, last_word.upper())


def help_text(name: str, command_defaults: dict[str, Any]) -> str:
    """Return the setting's description and default. `command_defaults` outrank the usual ones."""
    description = DECLARATIONS[name].description
    default = command_defaults.get(name, _usual_default(name))
    if default not in (None, "", (), {}):
        description += f" Default: {_format_default(name, default)}"
    return description.replace("%", "%%")  # argparse formats it


def _usual_default(name: str) -> Any:
    if name in _DECODING_NAMES:
        return None  # it is the model's, from its generation config
    if name in FIELDS:
        return FIELDS[name].default
    return Settings.model_fields[name].default


def _format_default(name: str, default: Any) -> str:
    """Return a default as it would be typed in a flag."""
    if Settings.model_fields[name].annotation is ByteSize:
        return f"{default >> 20}MiB"
    if isinstance(default, tuple):
        return ",".join(default)
    if isinstance(default, bool):
        return str(default).lower()
    if isinstance(default, float):
        return f"{default:g}"
    return str(default)


def _alternatives(annotation: Any) -> list[Any]:
    """Return the types in a union, without None."""
    if get_origin(annotation) in (Union, UnionType):
        return [kind for kind in get_args(annotation) if kind is not NoneType]
    return [annotation]
