"""The settings of a model's annotator, its catalogs, and the entity markup in its input."""

import json
import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ValidationInfo, field_validator, model_validator
from pydantic_settings import NoDecode

from seqserve.catalog.columns import CatalogColumns
from seqserve.contract.annotation import ANNOTATORS, annotator_kind, is_custom
from seqserve.contract.declaration import Command, HelpGroup, Scope, Trait
from seqserve.request.parameters import parse_unless_text
from seqserve.settings.fields import CALLABLE_PATTERN, parse_list, setting

DEFAULT_TAGGER = "dslim/bert-base-NER-uncased"
_ANNOTATOR_NAMES = ("none", *ANNOTATORS)


class EntitySettings(BaseModel):
    """How the entities in a text are found and linked, and whether the model sees them."""

    annotator: Annotated[str | list[str], NoDecode] = setting(
        "none",
        f"What finds the entities: {', '.join(_ANNOTATOR_NAMES)}, or module:callable. Or a list of "
        "one built-in annotator and any of your own.",
        HelpGroup.ENTITIES,
        scope=Scope.PER_MODEL,
        traits=Trait.MAY_NAME_CODE,
    )
    annotator_model: str | None = setting(
        None,
        f"The annotator's hub id or folder. For ner it is {DEFAULT_TAGGER} by default.",
        HelpGroup.ENTITIES,
        scope=Scope.PER_MODEL,
        traits=Trait.PATH,
    )
    catalog: Annotated[str | list[str] | None, NoDecode] = setting(
        None,
        "A table of entities to link to, an index of one, or an entity_db. There may be several.",
        HelpGroup.ENTITIES,
        scope=Scope.PER_MODEL,
        usual_in=Command.SERVE | Command.PREDICT,
        traits=Trait.PATH,
    )
    catalog_columns: Annotated[str | list[str] | None, NoDecode] = setting(
        None,
        "Which of each table's columns play which part, as in id=Symbol,title=Security.",
        HelpGroup.ENTITIES,
        scope=Scope.PER_MODEL,
    )
    link_model: str | None = setting(
        None,
        "A sentence encoder that helps to choose among a catalog's rows.",
        HelpGroup.ENTITIES,
        scope=Scope.PER_MODEL,
        traits=Trait.PATH,
    )
    link_rules: str | None = setting(
        None,
        "A table of texts that always link to an id, or never.",
        HelpGroup.ENTITIES,
        scope=Scope.PER_MODEL,
        traits=Trait.PATH,
    )
    encoding: str | None = setting(
        None,
        "The encoding of the files that are named with it, if they are not UTF-8.",
        HelpGroup.INPUTS,
        scope=Scope.PER_MODEL,
    )
    catalog_encoding: str | None = setting(
        None,
        "The catalog's encoding, if it differs from the input's.",
        HelpGroup.ENTITIES,
        scope=Scope.PER_MODEL,
    )
    min_link_probability: float | None = setting(
        None,
        "A mention whose link is less likely than this has a null id.",
        HelpGroup.ENTITIES,
        scope=Scope.PER_MODEL,
        ge=0,
        le=1,
    )
    bootleg_embeddings: bool = setting(
        True,
        "Use Bootleg's entity_embeddings.npy, if it has one, in place of its entity encoder.",
        HelpGroup.ENTITIES,
        scope=Scope.PER_MODEL,
    )
    bootleg_python: str | None = setting(
        None,
        "The interpreter that has the bootleg package.",
        HelpGroup.ENTITIES,
        scope=Scope.OPERATOR | Scope.ENTRY,
    )
    require_redaction: Annotated[bool | list[str], NoDecode] = setting(
        False,
        "What is redacted whatever a request says: true, or a list of types.",
        HelpGroup.REDACTION,
        scope=Scope.OPERATOR | Scope.ENTRY,
        commands=Command.SERVERS | Command.PREDICT,
    )
    entity_markup: Literal["off", "append", "insert"] = setting(
        "off",
        "Whether entities are written into the model's input.",
        HelpGroup.ENTITIES,
        scope=Scope.PER_MODEL,
    )
    entity_start: str = setting(
        "<e>",
        "The marker before entity markup.",
        HelpGroup.ENTITIES,
        scope=Scope.PER_MODEL,
        min_length=1,
    )
    entity_end: str = setting(
        "</e>",
        "The marker after entity markup.",
        HelpGroup.ENTITIES,
        scope=Scope.PER_MODEL,
        min_length=1,
    )

    @field_validator("annotator", mode="before")
    @classmethod
    def _parse_annotators(cls, value: Any) -> str | list[str]:
        """Keep one name as it is, and make several a list."""
        names = list(parse_list(value)) or ["none"]
        if not all(
            name in _ANNOTATOR_NAMES or re.fullmatch(CALLABLE_PATTERN, name) for name in names
        ):
            raise ValueError(f"should be {', '.join(_ANNOTATOR_NAMES)} or module:callable")
        if len(names) == 1:
            return names[0]
        built_in = [name for name in names if not is_custom(name)]
        if len(built_in) > 1 or "none" in built_in or len(set(names)) < len(names):
            raise ValueError(
                "may list one built-in annotator and any of your own, each once. "
                "ner links to the catalog by itself"
            )
        return names

    @field_validator("require_redaction", mode="before")
    @classmethod
    def _parse_types(cls, value: Any) -> Any:
        return parse_unless_text(value, bool | list[str])

    @field_validator("catalog", "catalog_columns", mode="before")
    @classmethod
    def _parse_text_or_list(cls, value: Any, info: ValidationInfo) -> Any:
        """Keep one text as it is, and make several a list of strings, from JSON if need be."""
        if isinstance(value, list | tuple) or str(value).startswith('["'):
            entries = json.loads(value) if isinstance(value, str) else value
            value = [str(entry or "") for entry in entries] or None
        if info.field_name == "catalog_columns":
            for columns in _as_list(value):
                CatalogColumns.parse(str(columns))  # raises ValueError
        return value

    @model_validator(mode="after")
    def _check_entity_settings(self) -> Self:
        if kind := annotator_kind(self.annotators):
            for name in kind.needs:
                if not getattr(self, name):
                    raise ValueError(f"annotator {self.built_in_annotator} needs {name}")
        columns = self.catalog_columns
        if isinstance(columns, list) and len(columns) != len(self.catalogs):
            raise ValueError('catalog_columns should have an entry for each catalog, if only ""')
        needs_linker = self.link_rules or self.link_model or len(self.catalogs) > 1
        has_linker = self.built_in_annotator in ("ner", "catalog") and self.catalog
        if needs_linker and not has_linker:
            raise ValueError(
                "link_model, link_rules and several catalogs need a catalog, "
                "and annotator ner or catalog"
            )
        if self.entity_markup != "off" and not self.annotators:
            raise ValueError("entity_markup needs an annotator")
        return self

    @property
    def annotators(self) -> list[str]:
        """`annotator` as a list, which is empty if there is none."""
        return [] if self.annotator == "none" else _as_list(self.annotator)

    @property
    def built_in_annotator(self) -> str | None:
        """The one of `annotators` that is not the operator's own, if there is one."""
        return next((name for name in self.annotators if not is_custom(name)), None)

    @property
    def catalogs(self) -> list[str]:
        """`catalog` as a list, which is empty if there is none."""
        return _as_list(self.catalog)


def _as_list(value: str | list[str] | None) -> list[str]:
    if isinstance(value, list):
        return value
    return [value] if value else []
