"""The settings that give the request parameters their defaults.

Each is made from the parameter's declaration in `contract/parameters.py`.
"""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BaseModel, ValidationInfo, create_model, field_validator
from pydantic_settings import NoDecode

from seqserve.contract.parameters import (
    CONSTRAINTS,
    DECLARED,
    FIELDS,
    AnswerOptions,
    RequestOptions,
    TranslationOptions,
)
from seqserve.formats.constraint_file import read_constraint
from seqserve.request.parameters import parse_parameter_flag
from seqserve.settings.fields import setting

# The settings that are None until they are given, and are then checked as if a request had sent
# them. `SettingForm` describes the others.
PARAMETER_DEFAULTS = tuple(name for name in DECLARED if DECLARED[name].setting_form is None)


def _as_setting(name: str) -> tuple[Any, Any]:
    """Return the type and the field of a parameter's setting."""
    declared = DECLARED[name]
    kind: Any = FIELDS[name].type
    if form := declared.setting_form:
        default, bounds = FIELDS[name].default, form.bounds
        description = form.description or declared.description
    else:
        kind, default, bounds = kind | None, None, declared.bounds
        description = declared.description
    if name in CONSTRAINTS:
        description += " @file reads it from a file."
    field = setting(
        default,
        description,
        declared.group,
        scope=declared.scope,
        commands=declared.commands,
        usual_in=declared.usual_in,
        traits=declared.traits,
        **bounds,
    )
    # NoDecode keeps pydantic-settings from reading a variable as JSON before the validators see it.
    return Annotated[kind, NoDecode], field


if TYPE_CHECKING:

    class _ParameterFields(BaseModel):
        """mypy cannot see generated fields. These lend their types to those that code reads."""

        choices = AnswerOptions.choices
        clean_up_tokenization_spaces = AnswerOptions.clean_up_tokenization_spaces
        on_error = RequestOptions.on_error
        request_timeout = RequestOptions.request_timeout
        source_language = TranslationOptions.source_language
        target_language = TranslationOptions.target_language

else:
    _ParameterFields = create_model(
        "_ParameterFields", **{name: _as_setting(name) for name in DECLARED}
    )


class ParameterSettings(_ParameterFields):
    """A setting for each request parameter, with the same name."""

    @field_validator(*PARAMETER_DEFAULTS, mode="before")
    @classmethod
    def _parse_text(cls, value: Any, info: ValidationInfo) -> Any:
        return parse_parameter_flag(info.field_name or "", value)

    @field_validator(*CONSTRAINTS, mode="before")
    @classmethod
    def _read_constraint(cls, value: Any, info: ValidationInfo) -> Any:
        return read_constraint(info.field_name or "", value) if isinstance(value, str) else value

    @property
    def parameter_defaults(self) -> dict[str, Any]:
        """Those of PARAMETER_DEFAULTS that were given, with their values."""
        values = {name: getattr(self, name) for name in PARAMETER_DEFAULTS}
        return {name: value for name, value in values.items() if value is not None}
