"""The settings that each model has: its files and prompt, and those of the modules beside this."""

import json
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import field_validator, model_validator
from pydantic_settings import NoDecode

from seqserve.contract.declaration import Command, HelpGroup, Scope, Trait
from seqserve.formats.genie_folder import GenieFolder
from seqserve.settings.entities import EntitySettings
from seqserve.settings.fields import parse_list, setting
from seqserve.settings.parameters import ParameterSettings
from seqserve.settings.workers import LimitSettings, WorkerSettings

DEFAULT_MODEL = "models/default"
_LANGUAGE_PAIR = re.compile(r"[A-Za-z]{2,3}(_\w+)?-[A-Za-z]{2,3}(_\w+)?")


class ModelSettings(LimitSettings, WorkerSettings, EntitySettings, ParameterSettings):
    """Everything that may differ between two models of one server."""

    model: str = setting(
        DEFAULT_MODEL,
        "A hub id, a model folder, or a folder with a seqserve.toml.",
        HelpGroup.MODEL,
        scope=Scope.OPERATOR | Scope.ENTRY,
        usual_in=~Command.GENIENLP,  # those have --path
        traits=Trait.PATH | Trait.GENERATOR,
        min_length=1,
    )
    generator: str | None = setting(
        None,
        "The seq2seq model, where it is not `model` itself. none only annotates.",
        HelpGroup.MODEL,
        scope=Scope.PER_MODEL,
        traits=Trait.PATH | Trait.GENERATOR,
    )
    tokenizer: str | None = setting(
        None,
        "A tokenizer's hub id or folder, for a checkpoint that has none.",
        HelpGroup.MODEL,
        scope=Scope.PER_MODEL,
        traits=Trait.PATH | Trait.GENERATOR,
    )
    prompt: str = setting(
        "{text}",
        "The model's input around the caller's text, as in \"summarize: {text}\".",
        HelpGroup.MODEL,
        scope=Scope.PER_MODEL,
        usual_in=Command.SERVE | Command.ON_ROWS,
    )
    calibration: str | None = setting(
        None,
        "A file from `seqserve calibrate`, which gives each answer its score.is_correct.",
        HelpGroup.MODEL,
        scope=Scope.PER_MODEL,
        commands=~(Command.TRANSLATE | Command.CALIBRATE | Command.TRAIN),
        traits=Trait.PATH,
    )
    adapters: Annotated[dict[str, str], NoDecode] = setting(
        {},
        'LoRA adapters of the model, as JSON: {"name": "folder or hub id"}.',
        HelpGroup.MODEL,
        scope=Scope.PER_MODEL,
        traits=Trait.PATH_TABLE,
    )

    translator: Literal["auto", "true", "false"] = setting(
        "auto",
        "Whether requests are translations. auto goes by the model and its instruction.",
        HelpGroup.TRANSLATION,
        scope=Scope.PER_MODEL,
    )
    language_pairs: Annotated[tuple[str, ...], NoDecode] = setting(
        (),
        "The pairs that the model can do, such as en-de,en-fr, where its files do not say.",
        HelpGroup.TRANSLATION,
        scope=Scope.PER_MODEL,
    )
    glossaries: Annotated[dict[str, str], NoDecode] = setting(
        {},
        'Glossaries by name, as JSON: {"name": "a CSV, TSV or TBX file"}.',
        HelpGroup.TRANSLATION,
        scope=Scope.PER_MODEL,
        traits=Trait.PATH_TABLE | Trait.CONFINED | Trait.HOST,
    )
    memories: Annotated[tuple[str, ...], NoDecode] = setting(
        (),
        "Translation memories, whose exact matches are reused: gettext, XLIFF or TMX files.",
        HelpGroup.TRANSLATION,
        scope=Scope.PER_MODEL,
        traits=Trait.PATH | Trait.CONFINED | Trait.HOST,
    )

    checkpoint_name: str = setting(
        "best.pth",
        "The weights in a genienlp folder.",
        HelpGroup.GENIENLP,
        scope=Scope.PER_MODEL,
        traits=Trait.GENERATOR,
    )
    database_dir: str | None = setting(
        None,
        "genienlp's entity database.",
        HelpGroup.GENIENLP,
        scope=Scope.PER_MODEL,
        usual_in=Command.GENIENLP,
        traits=Trait.PATH,
    )
    type_mapping: str | None = setting(
        None,
        "genienlp's almond_type_mapping.json.",
        HelpGroup.GENIENLP,
        scope=Scope.PER_MODEL,
        traits=Trait.PATH,
    )
    banned_phrases: str | None = setting(
        None,
        "genienlp's banned_phrases.txt.",
        HelpGroup.GENIENLP,
        scope=Scope.PER_MODEL,
        traits=Trait.PATH,
    )
    genie_task: str = setting(
        "generic",
        "The task of a request that names none.",
        HelpGroup.GENIENLP,
        scope=Scope.PER_MODEL,
    )
    genie_options: Annotated[dict[str, Any] | None, NoDecode] = setting(
        None,
        "The defaults of a request's options, as JSON.",
        HelpGroup.GENIENLP,
        scope=Scope.PER_MODEL,
    )

    @field_validator("prompt")
    @classmethod
    def _check_prompt(cls, value: str) -> str:
        if value.count("{text}") != 1:
            raise ValueError("should have {text} in it, once")
        return value

    @field_validator("adapters", "glossaries", "genie_options", mode="before")
    @classmethod
    def _parse_json(cls, value: Any) -> Any:
        return json.loads(value) if isinstance(value, str) else value

    @field_validator("memories", mode="before")
    @classmethod
    def _parse_memories(cls, value: Any) -> tuple[str, ...]:
        return parse_list(value)

    @field_validator("translator", mode="before")
    @classmethod
    def _boolean_as_word(cls, value: Any) -> str:
        return str(value).lower()

    @field_validator("language_pairs", mode="before")
    @classmethod
    def _parse_pairs(cls, value: Any) -> tuple[str, ...]:
        pairs = parse_list(value)
        if not all(map(_LANGUAGE_PAIR.fullmatch, pairs)):
            raise ValueError("should be pairs of codes, such as en-de,en-fr")
        return pairs

    @model_validator(mode="after")
    def _check_generator_settings(self) -> Self:
        if not self.generates and (not self.annotators or self.adapters or self.calibration):
            raise ValueError("generator none needs an annotator, and no adapters or calibration")
        if self.genie and (self.entity_markup != "off" or self.prompt != "{text}"):
            raise ValueError("a genienlp model has its own prompt and entity_markup")
        return self

    @property
    def generates(self) -> bool:
        """False for a model that only annotates."""
        return self.generator != "none"

    def redacts(self, parameters: Mapping[str, Any]) -> bool:
        """Return whether a request with these parameters has its texts redacted."""
        if self.require_redaction or parameters.get("redact_patterns"):
            return True
        values = self.parameter_defaults | {
            name: value for name, value in parameters.items() if value is not None
        }
        is_turned_off = parameters.get("redact") is False
        return not is_turned_off and bool(values.get("redact") or values.get("redact_patterns"))

    @property
    def source(self) -> str:
        """The name to show a person for what is loaded: the generator's, or the annotator's."""
        if self.generates:
            return self.generator or self.model
        if self.built_in_annotator:
            return self.annotator_model or ", ".join(self.catalogs)
        return ", ".join(self.annotators)

    @cached_property
    def genie(self) -> GenieFolder | None:
        """The model's genienlp folder, if it is one.

        It is read once, since its files may be overwritten while the model is served.
        """
        return GenieFolder.find(self.generator or self.model)

    def for_reload(self) -> Self:
        """Return a copy that will read the genienlp folder again."""
        copy = self.model_copy()
        vars(copy).pop("genie", None)
        return copy


def model_folder(model: str) -> Path:
    """Return the path that `model` names. If it is a hub id, nothing is there."""
    if model != DEFAULT_MODEL:
        return Path(model).expanduser()
    package = Path(__file__).parents[1]
    in_wheel = package / DEFAULT_MODEL
    in_checkout = package.parents[1] / DEFAULT_MODEL
    return in_wheel if in_wheel.is_dir() else in_checkout
