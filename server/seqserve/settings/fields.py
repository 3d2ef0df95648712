"""How a setting is declared, as a field of a pydantic model."""

import json
from typing import Any

from pydantic import BaseModel, Field

from seqserve.contract.declaration import Command, Declaration, HelpGroup, Scope, Trait

CALLABLE_PATTERN = r"^[\w.]+:[\w.]+$"  # module:callable


def setting(
    default: Any,
    description: str,
    group: HelpGroup,
    *,
    scope: Scope = Scope.OPERATOR,
    commands: Command = Command.ALL,
    usual_in: Command = Command.NONE,
    traits: Trait = Trait.NONE,
    **bounds: Any,
) -> Any:
    """Return the field that declares a setting. `bounds` are as pydantic's Field takes them.

    Only the operator may set it, unless `scope` says otherwise. A model folder may come from
    anyone, so it should be able to say how its model runs, but not what else the host does.
    """
    field = Field(default, description=description, **bounds)
    field.metadata.append(
        Declaration(
            description=description,
            group=group,
            scope=scope,
            commands=commands,
            usual_in=usual_in,
            traits=traits,
        )
    )
    return field


def declarations_of(model: type[BaseModel]) -> dict[str, Declaration]:
    """Return each field's declaration, by its name.

    Raises TypeError if a field was not made by `setting`.
    """
    declarations = {}
    for name, field in model.model_fields.items():
        declared = [note for note in field.metadata if isinstance(note, Declaration)]
        if not declared:
            raise TypeError(f"{name} should be declared with setting()")
        declarations[name] = declared[0]
    return declarations


def parse_list(value: Any) -> tuple[str, ...]:
    """Return the entries of a list, of its JSON, or of text with commas. Raises ValueError."""
    if isinstance(value, str):
        value = json.loads(value) if value.startswith("[") else value.split(",")
    if not isinstance(value, list | tuple | None):
        raise ValueError("should be a list, or text with commas")
    return tuple(str(entry).strip() for entry in value or ())
