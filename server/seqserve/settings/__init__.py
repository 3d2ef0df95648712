"""The settings: flags win over SEQSERVE_* variables, and those over the model's seqserve.toml.

The modules of this package declare the settings by topic. `Settings` joins them, and the lists of
names below follow from the declarations.
"""

from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import ModelWrapValidatorHandler, PrivateAttr, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from seqserve.contract.declaration import Scope, Trait, names_with
from seqserve.contract.errors import StartError
from seqserve.formats.genie_folder import GenieFolder
from seqserve.formats.settings_file import read_settings_file
from seqserve.settings.entities import DEFAULT_TAGGER
from seqserve.settings.fields import declarations_of, parse_list
from seqserve.settings.model import DEFAULT_MODEL, ModelSettings, model_folder
from seqserve.settings.parameters import PARAMETER_DEFAULTS
from seqserve.settings.server import ServerSettings

__all__ = [
    "BATCH_DEFAULTS",
    "DECLARATIONS",
    "DEFAULT_MODEL",
    "GENERATOR_SETTINGS",
    "HOST_SETTINGS",
    "LISTENER_SETTINGS",
    "PARAMETER_DEFAULTS",
    "SAME_ANSWERS_SETTINGS",
    "Settings",
    "load_batch_settings",
    "load_settings",
]

DECLARATIONS = declarations_of(ModelSettings) | declarations_of(ServerSettings)

# `Trait` says what each of these means.
GENERATOR_SETTINGS = names_with(DECLARATIONS, Trait.GENERATOR)
HOST_SETTINGS = names_with(DECLARATIONS, Trait.HOST)
LISTENER_SETTINGS = names_with(DECLARATIONS, Trait.LISTENER)
SAME_ANSWERS_SETTINGS = names_with(DECLARATIONS, Trait.SAME_ANSWERS)

# A file or a column has one user, and its rows wait behind each other. So its deadline is a day,
# and its drafts may learn from its earlier rows.
BATCH_DEFAULTS = {"request_timeout": 86400, "draft_history": True}


class Settings(ServerSettings, ModelSettings, BaseSettings):
    """Every setting of a server and of one model. Its keyword arguments count as flags."""

    model_config = SettingsConfigDict(
        env_prefix="SEQSERVE_",
        env_ignore_empty=True,
        hide_input_in_errors=True,
        frozen=True,
        allow_inf_nan=False,
    )

    # The settings that an entry of `models` cannot set.
    SERVER_ONLY: ClassVar[frozenset[str]] = frozenset(
        name for name, declared in DECLARATIONS.items() if Scope.ENTRY not in declared.scope
    )

    _given: dict[str, Any] = PrivateAttr(default_factory=dict)
    _entry_defaults: dict[str, Any] = PrivateAttr(default_factory=dict)

    @property
    def from_operator(self) -> dict[str, Any]:
        """The flags and variables, before validation and without the seqserve.toml."""
        return self._given

    @property
    def entry_defaults(self) -> dict[str, Any]:
        """The flags, variables and seqserve.toml, which each entry of `models` starts from."""
        return self._entry_defaults

    @model_validator(mode="wrap")
    @classmethod
    def _merge_model_folder(
        cls, arguments: dict[str, Any], validate: ModelWrapValidatorHandler[Self]
    ) -> Self:
        """Fill in what the flags and variables leave open, from the files in the model's folder."""
        from_operator = {
            name: str(value) if isinstance(value, Path) else value
            for name, value in arguments.items()
            if not _is_from_kubernetes(name, value)
        }
        from_folder = _read_model_folder(from_operator)
        entry_defaults = _with_catalog_encoding(from_folder) | _with_catalog_encoding(from_operator)

        values = entry_defaults
        if genie := GenieFolder.find(values.get("generator") or values.get("model", DEFAULT_MODEL)):
            values = genie.settings(values) | values
        if values.get("catalog"):
            values = {"annotator": "ner"} | values
        if "ner" in parse_list(values.get("annotator") or ()):
            values = values | {"annotator_model": values.get("annotator_model") or DEFAULT_TAGGER}

        settings = validate(values)
        settings._given, settings._entry_defaults = from_operator, entry_defaults
        return settings


def load_settings(**flags: Any) -> Settings:
    """Return the settings, or raise a StartError that names every bad one in one line."""
    try:
        return Settings(**flags)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            name = problem["loc"][0] if problem["loc"] else ""
            reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
            problems.append(f"{name} {reason}".strip())
        raise StartError(f"Bad setting: {'; '.join(problems)}") from None


def load_batch_settings(**flags: Any) -> Settings:
    """Return the settings for a file or a column, with BATCH_DEFAULTS where nothing else is set."""
    already_set = load_settings(**flags).model_fields_set
    defaults = {name: value for name, value in BATCH_DEFAULTS.items() if name not in already_set}
    return load_settings(**defaults | flags)


def _is_from_kubernetes(name: str, value: Any) -> bool:
    """Return whether it is a variable that Kubernetes sets for a Service, and so no setting.

    For a Service named seqserve-grpc, it sets SEQSERVE_GRPC_PORT to a tcp:// address.
    """
    return name.endswith("_port") and str(value).startswith("tcp://")


def _read_model_folder(from_operator: dict[str, Any]) -> dict[str, Any]:
    """Return the seqserve.toml of the operator's model, or nothing if there is a list of models."""
    model = from_operator.get("model", DEFAULT_MODEL)
    if from_operator.get("models") is not None:
        if model != DEFAULT_MODEL:
            raise ValueError("models takes the place of model. Give only one of them")
        return {}
    from_folder = read_settings_file(model_folder(model), DECLARATIONS)
    if model == DEFAULT_MODEL and "annotator" in from_operator:
        # Its catalog only shows what its own annotator can do, so it goes when that is replaced.
        annotators = parse_list(from_operator["annotator"])
        if len(annotators) == 1 or from_folder["annotator"] not in annotators:
            from_folder.pop("catalog", None)
    return from_folder


def _with_catalog_encoding(values: dict[str, Any]) -> dict[str, Any]:
    """Let `encoding` apply to a catalog only if both come from one source.

    An input file's --encoding says nothing of the catalog that a model folder brings.
    """
    if "catalog" not in values:
        return values
    return {"catalog_encoding": values.get("encoding")} | values
