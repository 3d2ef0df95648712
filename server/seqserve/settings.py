"""The settings: flags win over SEQSERVE_* variables, and those over the model's seqserve.toml."""

import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    ByteSize,
    Field,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from seqserve.catalog.columns import Columns
from seqserve.contract.annotation import ANNOTATORS, annotator_kind
from seqserve.contract.devices import is_cpu, ranks
from seqserve.contract.parameters import CONSTRAINTS
from seqserve.contract.start_error import StartError
from seqserve.formats.constraint_file import read_constraint
from seqserve.formats.genie_folder import GenieFolder
from seqserve.formats.settings_file import read_settings_file
from seqserve.request.api_keys import parse_keys

DEFAULT_MODEL = "models/default"
NO_DEADLINE = 86400  # seconds
_ANNOTATOR_NAMES = ("none", *ANNOTATORS)
_CALLABLE = re.compile(r"[\w.]+:[\w.]+")


def _setting(default: Any, description: str, **bounds: Any) -> Any:
    return Field(default, description=description, **bounds)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="SEQSERVE_",
        env_ignore_empty=True,
        hide_input_in_errors=True,
        frozen=True,
        allow_inf_nan=False,
    )

    model: str = _setting(
        DEFAULT_MODEL, "A hub id, a model folder, or a folder with a seqserve.toml.", min_length=1
    )
    generator: str | None = _setting(
        None, "The seq2seq model, where it is not `model` itself, or none."
    )
    tokenizer: str | None = _setting(None, "A hub id or folder, for a checkpoint that has none.")
    adapters: Annotated[dict[str, str], NoDecode] = _setting(
        {}, 'LoRA adapters of the model, as JSON: {"name": "folder or hub id"}.'
    )
    model_name: str = _setting("model", "The name in URLs.", pattern=r"^[\w.-]+$")

    host: str = _setting("127.0.0.1", "The address of every listener.")
    http_port: int = _setting(8080, "The REST port. 0 picks a free one.", ge=0, le=65535)
    grpc_port: int = _setting(8081, "The gRPC port. 0 picks a free one.", ge=0, le=65535)
    enable_grpc: bool = _setting(True, "Whether to serve gRPC.")

    cors_origins: Annotated[tuple[str, ...], NoDecode] = _setting(
        (), "The origins that a browser may call from, such as https://app.example.com, or *."
    )
    root_path: str = _setting("", "The prefix that a proxy strips.", pattern=r"^(/[\w.~-]+)*/?$")
    playground: bool = _setting(True, "Whether to serve /playground.")
    log_format: Literal["text", "json"] = _setting("text", "Of the server's log.")
    api_key: SecretStr | None = _setting(
        None, 'The bearer key that callers need, or JSON of named ones: {"team": "key"}.'
    )

    annotator: str = _setting("none", f"{', '.join(_ANNOTATOR_NAMES)}, or module:callable.")
    annotator_model: str | None = _setting(None, "The annotator's hub id or folder.")
    catalog: str | None = _setting(None, "An entity table, an index of one, or an entity_db.")
    catalog_columns: str | None = _setting(
        None, "Which of the table's columns play which part, as in id=Symbol,title=Security."
    )
    encoding: str | None = _setting(None, "Of the tables named with it, if they are not UTF-8.")
    catalog_encoding: str | None = _setting(None, "The catalog's, if it differs from the input's.")
    min_link_probability: float | None = _setting(
        None, "A mention whose link is less likely has a null id.", ge=0, le=1
    )
    bootleg_embeddings: bool = _setting(
        True, "Use Bootleg's entity_embeddings.npy, if it has one, in place of its entity encoder."
    )
    bootleg_python: str | None = _setting(None, "The interpreter that has the bootleg package.")
    prompt: str = _setting("{text}", "The model's input around the caller's {text}.")
    entity_markup: Literal["off", "append", "insert"] = _setting(
        "off", "Whether entities are written into the model's input."
    )
    entity_start: str = _setting("<e>", "The marker before entity markup.", min_length=1)
    entity_end: str = _setting("</e>", "The marker after entity markup.", min_length=1)

    checkpoint_name: str = _setting("best.pth", "The weights in a genienlp folder.")
    database_dir: str | None = _setting(None, "genienlp's entity database.")
    type_mapping: str | None = _setting(None, "genienlp's almond_type_mapping.json.")
    banned_phrases: str | None = _setting(None, "genienlp's banned_phrases.txt.")
    genie_task: str = _setting("generic", "The task of a request that names none.")
    genie_options: Annotated[dict[str, Any] | None, NoDecode] = _setting(
        None, "The defaults of a request's options, as JSON."
    )

    devices: Annotated[tuple[str, ...], NoDecode] = _setting(
        ("auto",),
        "One generator worker an entry: cpu,cpu or cuda:0,cuda:1. + joins several in one.",
    )
    threads: int | None = _setting(
        None, "Threads a worker. Default: a share of the CPU quota.", ge=1, le=1024
    )
    dtype: Literal["auto", "float32", "bfloat16", "float16", "int8"] = _setting(
        "auto", "auto is float32 on a CPU, and bfloat16 on a GPU that has it."
    )
    engine: Literal["auto", "native", "transformers"] = _setting(
        "auto", "auto is native for T5, BART and their kin, and transformers for the rest."
    )
    kernels: Literal["auto", "off", "avx512_vnni", "avx512", "avx2", "portable"] = _setting(
        "auto", "The compiled CPU kernels. auto is the best that the CPU has, and off is torch."
    )
    drafts: bool = _setting(True, "Whether the native engine guesses tokens, and then checks them.")
    int8_drafts: bool | None = _setting(
        None, "Draft with an int8 copy of the decoder. Default: unless the model uses beams."
    )
    standby: bool | None = _setting(None, "Keep a warm spare for each worker. Default: on a GPU.")
    max_batch_size: int = _setting(64, "The most instances that a worker holds at once.", ge=1)
    max_batch_tokens: int = _setting(16384, "The most tokens that a batch may cache.", ge=1)
    max_worker_memory: ByteSize | None = _setting(
        None,
        "How much a worker may grow before it is retired. Default: from the cgroup's limit.",
        gt=0,
    )

    max_input_tokens: int | None = _setting(None, "Default: the model's limit.", ge=1)
    max_output_tokens: int | None = _setting(
        None, "Default: 512, or the decoder's limit if lower.", ge=1
    )
    max_beams: int = _setting(16, "The most beams that a request may ask for.", ge=1)
    max_return_sequences: int = _setting(16, "The most outputs that a request may ask for.", ge=1)
    max_input_chars: int = _setting(100_000, "The most characters in an instance.", ge=1)
    max_instances: int = _setting(256, "The most instances in a request.", ge=1)
    max_request_bytes: ByteSize = _setting(8 << 20, "The largest request.", gt=0, le=1 << 30)
    max_buffered_bytes: ByteSize = _setting(
        256 << 20, "The most bytes that large requests may hold together.", gt=0
    )
    max_connections: int = _setting(2048, "The most open connections to a port.", ge=1)
    max_queue: int = _setting(1024, "The most instances waiting and running together.", ge=1)
    request_timeout: float = _setting(60.0, "A request's deadline, in seconds.", gt=0)
    stall_timeout: float = _setting(
        10.0, "Seconds that a busy worker may make no progress.", ge=0.5
    )
    start_timeout: float = _setting(600.0, "Seconds that a model may take to load.", gt=0)
    source_language: str | None = _setting(None, "The default of the request parameter.")
    target_language: str | None = _setting(None, "The default of the request parameter.")
    split: Literal["off", "sentences", "chunks"] = _setting(
        "off", "The default of the request parameter."
    )
    unreadable: Literal["report", "reject"] = _setting(
        "report", "The default of the request parameter."
    )
    clean_up_tokenization_spaces: bool | None = _setting(
        None, "The default of the request parameter. Default: as the model's tokenizer does."
    )
    choices: Annotated[list[str] | None, NoDecode] = _setting(
        None, "The default of the request parameter: JSON, or @file.", min_length=1
    )
    regex: str | None = _setting(None, "The default of the request parameter, or @file.")
    json_schema: Annotated[dict[str, Any] | None, NoDecode] = _setting(
        None, "The default of the request parameter: JSON, or @file."
    )
    grammar: str | None = _setting(None, "The default of the request parameter, or @file.")
    calibration: str | None = _setting(None, "A file from `seqserve calibrate`, for is_correct.")
    overflow: Literal["reject", "truncate"] = _setting(
        "reject", "The default of the request parameter."
    )
    on_error: Literal["fail", "partial"] = _setting("fail", "The default of the request parameter.")

    @model_validator(mode="before")
    @classmethod
    def _add_folder_file(cls, given: dict[str, Any]) -> dict[str, Any]:
        # For a Service named seqserve-grpc, Kubernetes sets SEQSERVE_GRPC_PORT=tcp://...
        given = {
            name: str(value) if isinstance(value, Path) else value
            for name, value in given.items()
            if not (name.endswith("_port") and str(value).startswith("tcp://"))
        }
        folder = _model_folder(given.get("model", DEFAULT_MODEL))
        from_file = read_settings_file(folder, cls.model_fields)
        if "annotator" in given and given.get("model", DEFAULT_MODEL) == DEFAULT_MODEL:
            del from_file["catalog"]  # it only shows what the default's own annotator can do
        given = _with_catalog_encoding(from_file) | _with_catalog_encoding(given)
        if genie := GenieFolder.find(given.get("generator") or given.get("model", DEFAULT_MODEL)):
            given = genie.settings(given) | given
        return {"annotator": "catalog"} | given if given.get("catalog") else given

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

    @field_validator("genie_options", "adapters", mode="before")
    @classmethod
    def _from_json(cls, value: Any) -> Any:
        return json.loads(value) if isinstance(value, str) else value

    @field_validator(*CONSTRAINTS, mode="before")
    @classmethod
    def _from_file(cls, value: Any, info: ValidationInfo) -> Any:
        return read_constraint(info.field_name or "", value) if isinstance(value, str) else value

    @field_validator("catalog_columns")
    @classmethod
    def _known_parts(cls, value: str | None) -> str | None:
        Columns.parse(value)
        return value

    @field_validator("api_key", mode="before")
    @classmethod
    def _good_keys(cls, value: Any) -> Any:
        if value is not None and not isinstance(value, SecretStr):
            value = value if isinstance(value, str) else json.dumps(value)
            parse_keys(value)
        return value

    @field_validator("cors_origins", mode="before")
    @classmethod
    def _split_origins(cls, value: Any) -> Any:
        if isinstance(value, str):
            value = json.loads(value) if value.startswith("[") else value.split(",")
        return tuple(str(origin).strip().rstrip("/") for origin in value)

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
        if self.entity_markup != "off" and self.annotator == "none":
            raise ValueError("entity_markup needs an annotator")
        if not self.generates and (self.annotator == "none" or self.adapters or self.calibration):
            raise ValueError("generator none needs an annotator, and no adapters or calibration")
        if self.genie and (self.entity_markup != "off" or self.prompt != "{text}"):
            raise ValueError("a genienlp model has its own prompt and entity_markup")
        return self

    @property
    def generates(self) -> bool:
        return self.generator != "none"

    @property
    def source(self) -> str:
        """What a person would call the thing that is loaded."""
        if self.generates:
            return self.generator or self.model
        return self.annotator_model or self.catalog or self.annotator

    @property
    def genie(self) -> GenieFolder | None:
        return GenieFolder.find(self.generator or self.model)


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


def load_patient_settings(**flags: Any) -> Settings:
    """For a file or a column. Its rows wait behind each other, and nobody is waiting on one."""
    settings = load_settings(**flags)
    if "request_timeout" in settings.model_fields_set:
        return settings
    return load_settings(**flags, request_timeout=NO_DEADLINE)


def _with_catalog_encoding(values: dict[str, Any]) -> dict[str, Any]:
    """An input file's --encoding says nothing of the catalog that a model folder brings."""
    return ({"catalog_encoding": values.get("encoding")} if "catalog" in values else {}) | values


def _model_folder(model: str) -> Path:
    if model != DEFAULT_MODEL:
        return Path(model).expanduser()
    package = Path(__file__).parent
    in_wheel = package / DEFAULT_MODEL
    return in_wheel if in_wheel.is_dir() else package.parents[1] / DEFAULT_MODEL
