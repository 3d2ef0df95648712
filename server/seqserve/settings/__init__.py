"""The settings: flags win over SEQSERVE_* variables, and those over the model's seqserve.toml."""

from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import ModelWrapValidatorHandler, PrivateAttr, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from seqserve.contract.errors import StartError
from seqserve.formats.genie_folder import GenieFolder
from seqserve.formats.settings_file import read_settings_file
from seqserve.settings.model import DEFAULT_MODEL, PARAMETER_DEFAULTS, ModelSettings, model_folder
from seqserve.settings.server import ServerSettings

__all__ = [
    "DEFAULT_MODEL",
    "PARAMETER_DEFAULTS",
    "Settings",
    "load_batch_settings",
    "load_settings",
]

NO_DEADLINE = 86400  # seconds


class Settings(ServerSettings, ModelSettings, BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="SEQSERVE_",
        env_ignore_empty=True,
        hide_input_in_errors=True,
        frozen=True,
        allow_inf_nan=False,
    )

    SERVER_ONLY: ClassVar[frozenset[str]] = frozenset(ServerSettings.model_fields)

    _given: dict[str, Any] = PrivateAttr(default_factory=dict)
    _defaults: dict[str, Any] = PrivateAttr(default_factory=dict)

    @property
    def given(self) -> dict[str, Any]:
        """The flags and variables, as they came."""
        return self._given

    @property
    def defaults(self) -> dict[str, Any]:
        """What each of `models` begins with."""
        return self._defaults

    @model_validator(mode="wrap")
    @classmethod
    def _add_folder_file(cls, sent: dict[str, Any], build: ModelWrapValidatorHandler[Self]) -> Self:
        # For a Service named seqserve-grpc, Kubernetes sets SEQSERVE_GRPC_PORT=tcp://...
        given = {
            name: str(value) if isinstance(value, Path) else value
            for name, value in sent.items()
            if not (name.endswith("_port") and str(value).startswith("tcp://"))
        }
        model, has_list = given.get("model", DEFAULT_MODEL), given.get("models") is not None
        if has_list and model != DEFAULT_MODEL:
            raise ValueError("models takes the place of model. Give only one of them")
        stored = {} if has_list else read_settings_file(model_folder(model), cls.model_fields)
        if "annotator" in given and model == DEFAULT_MODEL:
            stored.pop("catalog", None)  # it only shows what the default's own annotator can do
        values = defaults = _with_catalog_encoding(stored) | _with_catalog_encoding(given)
        if genie := GenieFolder.find(values.get("generator") or model):
            values = genie.settings(values) | values
        settings = build({"annotator": "catalog"} | values if values.get("catalog") else values)
        settings._given, settings._defaults = given, defaults
        return settings


def load_settings(**flags: Any) -> Settings:
    """Settings, or a StartError that names what is wrong in one line."""
    try:
        return Settings(**flags)
    except ValidationError as error:
        problems = (
            f"{problem['loc'][0] if problem['loc'] else ''} "
            + problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
            for problem in error.errors()
        )
        raise StartError(f"Bad setting: {'; '.join(p.strip() for p in problems)}") from None


def load_batch_settings(**flags: Any) -> Settings:
    """For a file or a column, which has one user. Its rows wait behind each other."""
    given = load_settings(**flags).model_fields_set
    usual = {"request_timeout": NO_DEADLINE, "draft_history": True}
    return load_settings(**{n: value for n, value in usual.items() if n not in given} | flags)


def _with_catalog_encoding(values: dict[str, Any]) -> dict[str, Any]:
    """An input file's --encoding says nothing of the catalog that a model folder brings."""
    return ({"catalog_encoding": values.get("encoding")} if "catalog" in values else {}) | values
