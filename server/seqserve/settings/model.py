"""The settings that each model may have its own of."""

import json
import re
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ByteSize,
    Field,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)
from pydantic_settings import NoDecode

from seqserve.catalog.columns import Columns
from seqserve.contract.annotation import ANNOTATORS, annotator_kind
from seqserve.contract.devices import is_cpu, ranks
from seqserve.contract.parameters import CONSTRAINTS, DECLARED, FIELDS
from seqserve.formats.constraint_file import read_constraint
from seqserve.formats.genie_folder import GenieFolder
from seqserve.request.parameters import from_text

DEFAULT_MODEL = "models/default"
NAME = r"^[\w.-]+$"  # of a model
_ANNOTATOR_NAMES = ("none", *ANNOTATORS)
_CALLABLE = re.compile(r"[\w.]+:[\w.]+")


def setting(default: Any, description: str, **bounds: Any) -> Any:
    return Field(default, description=description, **bounds)


# These are declared in ModelSettings, with a default or a form of their own.
_DECLARED_HERE = """choices clean_up_tokenization_spaces grammar json_schema on_error overflow regex
request_timeout source_language split target_language unreadable""".split()
PARAMETER_DEFAULTS = tuple(name for name in DECLARED if name not in _DECLARED_HERE)


def _default_of(name: str) -> tuple[Any, Any]:
    kind: Any = FIELDS[name].type
    about = f"A request's default. {DECLARED[name].description}"
    return Annotated[kind | None, NoDecode], setting(None, about, **DECLARED[name].bounds)


if TYPE_CHECKING:

    class _ParameterDefaults(BaseModel): ...

else:
    _ParameterDefaults = create_model(
        "_ParameterDefaults",
        __base__=BaseModel,
        **{name: _default_of(name) for name in PARAMETER_DEFAULTS},
    )


class ModelSettings(_ParameterDefaults):
    model: str = setting(
        DEFAULT_MODEL, "A hub id, a model folder, or a folder with a seqserve.toml.", min_length=1
    )
    generator: str | None = setting(
        None, "The seq2seq model, where it is not `model` itself, or none."
    )
    tokenizer: str | None = setting(None, "A hub id or folder, for a checkpoint that has none.")
    adapters: Annotated[dict[str, str], NoDecode] = setting(
        {}, 'LoRA adapters of the model, as JSON: {"name": "folder or hub id"}.'
    )
    annotator: str = setting("none", f"{', '.join(_ANNOTATOR_NAMES)}, or module:callable.")
    annotator_model: str | None = setting(None, "The annotator's hub id or folder.")
    catalog: Annotated[str | list[str] | None, NoDecode] = setting(
        None, "An entity table, an index of one, or an entity_db. Or several."
    )
    catalog_columns: Annotated[str | list[str] | None, NoDecode] = setting(
        None, "Which of each table's columns play which part, as in id=Symbol,title=Security."
    )
    link_model: str | None = setting(None, "A sentence encoder that helps to choose among rows.")
    link_rules: str | None = setting(None, "A table of texts that always link to an id, or never.")
    encoding: str | None = setting(None, "Of the tables named with it, if they are not UTF-8.")
    catalog_encoding: str | None = setting(None, "The catalog's, if it differs from the input's.")
    min_link_probability: float | None = setting(
        None, "A mention whose link is less likely has a null id.", ge=0, le=1
    )
    bootleg_embeddings: bool = setting(
        True, "Use Bootleg's entity_embeddings.npy, if it has one, in place of its entity encoder."
    )
    bootleg_python: str | None = setting(None, "The interpreter that has the bootleg package.")
    prompt: str = setting("{text}", "The model's input around the caller's {text}.")
    entity_markup: Literal["off", "append", "insert"] = setting(
        "off", "Whether entities are written into the model's input."
    )
    entity_start: str = setting("<e>", "The marker before entity markup.", min_length=1)
    entity_end: str = setting("</e>", "The marker after entity markup.", min_length=1)

    checkpoint_name: str = setting("best.pth", "The weights in a genienlp folder.")
    database_dir: str | None = setting(None, "genienlp's entity database.")
    type_mapping: str | None = setting(None, "genienlp's almond_type_mapping.json.")
    banned_phrases: str | None = setting(None, "genienlp's banned_phrases.txt.")
    genie_task: str = setting("generic", "The task of a request that names none.")
    genie_options: Annotated[dict[str, Any] | None, NoDecode] = setting(
        None, "The defaults of a request's options, as JSON."
    )

    devices: Annotated[tuple[str, ...], NoDecode] = setting(
        ("auto",),
        "One generator worker an entry: cpu,cpu or cuda:0,cuda:1. + joins several in one.",
    )
    threads: int | None = setting(
        None, "Threads a worker. Default: a share of the CPU quota.", ge=1, le=1024
    )
    dtype: Literal["auto", "float32", "bfloat16", "float16", "int8"] = setting(
        "auto", "auto is float32 on a CPU, and bfloat16 on a GPU that has it."
    )
    engine: Literal["auto", "native", "transformers"] = setting(
        "auto", "auto is native for T5, BART and their kin, and transformers for the rest."
    )
    kernels: Literal["auto", "off", "avx512_vnni", "avx512", "avx2", "neon_dot", "portable"] = (
        setting(
            "auto", "The compiled CPU kernels. auto is the best that the CPU has, and off is torch."
        )
    )
    drafts: bool = setting(True, "Whether the native engine guesses tokens, and then checks them.")
    draft_history: bool = setting(
        False, "Let drafts learn from a caller's earlier answers. True where there is no server."
    )
    int8_drafts: bool | None = setting(
        None, "Draft with an int8 copy of the decoder. Default: unless the model uses beams."
    )
    standby: bool | None = setting(None, "Keep a warm spare for each worker. Default: on a GPU.")
    max_batch_size: int = setting(64, "The most instances that a worker holds at once.", ge=1)
    max_batch_tokens: int = setting(16384, "The most tokens that a batch may cache.", ge=1)
    max_worker_memory: ByteSize | None = setting(
        None,
        "How much a worker may grow before it is retired. Default: from the cgroup's limit.",
        gt=0,
    )

    max_input_tokens: int | None = setting(None, "Default: the model's limit.", ge=1)
    max_output_tokens: int | None = setting(
        None, "Default: 512, or the decoder's limit if lower.", ge=1
    )
    max_beams: int = setting(16, "The most beams that a request may ask for.", ge=1)
    max_return_sequences: int = setting(16, "The most outputs that a request may ask for.", ge=1)
    max_input_chars: int = setting(100_000, "The most characters in an instance.", ge=1)
    max_instances: int = setting(256, "The most instances in a request.", ge=1)
    request_timeout: float = setting(60.0, "A request's deadline, in seconds.", gt=0)
    stall_timeout: float = setting(10.0, "Seconds that a busy worker may make no progress.", ge=0.5)
    start_timeout: float = setting(600.0, "Seconds that a model may take to load.", gt=0)
    source_language: str | None = setting(None, "The default of the request parameter.")
    target_language: str | None = setting(None, "The default of the request parameter.")
    translator: Literal["auto", "true", "false"] = setting(
        "auto", "Whether requests are translations. auto goes by the model and its instruction."
    )
    language_pairs: Annotated[tuple[str, ...], NoDecode] = setting(
        (), "The pairs that the model can do, such as en-de,en-fr, where its files do not say."
    )
    glossaries: Annotated[dict[str, str], NoDecode] = setting(
        {}, 'Glossaries by name, as JSON: {"name": "a CSV, TSV or TBX file"}.'
    )
    split: Literal["auto", "off", "sentences", "chunks"] = setting(
        "auto", "The default of the request parameter."
    )
    unreadable: Literal["report", "reject"] = setting(
        "report", "The default of the request parameter."
    )
    clean_up_tokenization_spaces: bool | None = setting(
        None, "The default of the request parameter. Default: as the model's tokenizer does."
    )
    choices: Annotated[list[str] | None, NoDecode] = setting(
        None, "The default of the request parameter: JSON, or @file.", min_length=1
    )
    regex: str | None = setting(None, "The default of the request parameter, or @file.")
    json_schema: Annotated[dict[str, Any] | None, NoDecode] = setting(
        None, "The default of the request parameter: JSON, or @file."
    )
    grammar: str | None = setting(None, "The default of the request parameter, or @file.")
    calibration: str | None = setting(None, "A file from `seqserve calibrate`, for is_correct.")
    overflow: Literal["reject", "truncate"] = setting(
        "reject", "The default of the request parameter."
    )
    on_error: Literal["fail", "partial"] = setting("fail", "The default of the request parameter.")

    @field_validator("devices", mode="before")
    @classmethod
    def _split_devices(cls, value: Any) -> tuple[str, ...]:
        names = value if isinstance(value, list | tuple) else str(value).split(",")
        plain = ("".join(str(name).lower().split()) for name in names)
        devices = tuple(re.sub(r"^cuda$", "cuda:0", name) for name in plain)
        if devices != ("auto",) and not (
            devices and all(re.fullmatch(r"cpu(\+cpu)*|cuda:\d+(\+cuda:\d+)*", d) for d in devices)
        ):
            raise ValueError("should be auto, or a list such as cpu,cpu or cuda:0,cuda:1")
        if any(len(set(ranks(d))) < len(ranks(d)) for d in devices if not is_cpu(d)):
            raise ValueError("should join different GPUs")
        return devices

    @field_validator("genie_options", "adapters", "glossaries", mode="before")
    @classmethod
    def _from_json(cls, value: Any) -> Any:
        return json.loads(value) if isinstance(value, str) else value

    @field_validator(*PARAMETER_DEFAULTS, mode="before")
    @classmethod
    def _as_parameter(cls, value: Any, info: ValidationInfo) -> Any:
        return from_text(info.field_name or "", value)

    @field_validator(*CONSTRAINTS, mode="before")
    @classmethod
    def _from_file(cls, value: Any, info: ValidationInfo) -> Any:
        return read_constraint(info.field_name or "", value) if isinstance(value, str) else value

    @field_validator("catalog", "catalog_columns", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, list | tuple) or str(value).startswith('["'):
            own = json.loads(value) if isinstance(value, str) else value
            value = [str(one or "") for one in own] or None
        for one in _each(value) if info.field_name == "catalog_columns" else ():
            Columns.parse(str(one))
        return value

    @field_validator("translator", mode="before")
    @classmethod
    def _as_word(cls, value: Any) -> str:
        return str(value).lower()

    @field_validator("language_pairs", mode="before")
    @classmethod
    def _split_pairs(cls, value: Any) -> Any:
        pairs = as_list(value)
        if not all(
            re.fullmatch(r"[A-Za-z]{2,3}(_\w+)?-[A-Za-z]{2,3}(_\w+)?", one) for one in pairs
        ):
            raise ValueError("should be pairs of codes, such as en-de,en-fr")
        return pairs

    @field_validator("annotator")
    @classmethod
    def _known_annotator(cls, value: str) -> str:
        if value not in _ANNOTATOR_NAMES and not _CALLABLE.fullmatch(value):
            raise ValueError(f"should be {', '.join(_ANNOTATOR_NAMES)} or module:callable")
        return value

    @field_validator("prompt")
    @classmethod
    def _one_placeholder(cls, value: str) -> str:
        if value.count("{text}") != 1:
            raise ValueError("should have {text} in it, once")
        return value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        kind = annotator_kind(self.annotator)
        for name in kind.needs if kind else ():
            if not getattr(self, name):
                raise ValueError(f"annotator {self.annotator} needs {name}")
        if isinstance(self.catalog_columns, list) and len(self.catalog_columns) != len(
            self.catalogs
        ):
            raise ValueError('catalog_columns should have an entry for each catalog, if only ""')
        is_linker = self.annotator in ("ner", "catalog") and self.catalog
        if (self.link_rules or self.link_model or len(self.catalogs) > 1) and not is_linker:
            raise ValueError(
                "link_model, link_rules and several catalogs need a catalog, "
                "and annotator ner or catalog"
            )
        if self.entity_markup != "off" and self.annotator == "none":
            raise ValueError("entity_markup needs an annotator")
        if not self.generates and (self.annotator == "none" or self.adapters or self.calibration):
            raise ValueError("generator none needs an annotator, and no adapters or calibration")
        if self.genie and (self.entity_markup != "off" or self.prompt != "{text}"):
            raise ValueError("a genienlp model has its own prompt and entity_markup")
        return self

    @property
    def parameter_defaults(self) -> dict[str, Any]:
        return {n: value for n in PARAMETER_DEFAULTS if (value := getattr(self, n)) is not None}

    @property
    def catalogs(self) -> list[str]:
        return _each(self.catalog)

    @property
    def generates(self) -> bool:
        return self.generator != "none"

    @property
    def source(self) -> str:
        """What a person would call the thing that is loaded."""
        if self.generates:
            return self.generator or self.model
        return self.annotator_model or ", ".join(self.catalogs) or self.annotator

    @cached_property
    def genie(self) -> GenieFolder | None:
        """As its files were at first, since they may be overwritten while it serves."""
        return GenieFolder.find(self.generator or self.model)

    def afresh(self) -> Self:
        """For a reload."""
        copy = self.model_copy()
        vars(copy).pop("genie", None)
        return copy


def model_folder(model: str) -> Path:
    if model != DEFAULT_MODEL:
        return Path(model).expanduser()
    package = Path(__file__).parents[1]
    in_wheel = package / DEFAULT_MODEL
    return in_wheel if in_wheel.is_dir() else package.parents[1] / DEFAULT_MODEL


def _each(value: Any) -> list[str]:
    return value if isinstance(value, list) else [value] * bool(value)


def as_list(value: Any) -> tuple[str, ...]:
    """From a list, its JSON, or text with commas."""
    if isinstance(value, str):
        value = json.loads(value) if value.startswith("[") else value.split(",")
    if not isinstance(value, list | tuple | None):
        raise ValueError("should be a list, or text with commas")
    return tuple(str(one).strip() for one in value or ())
