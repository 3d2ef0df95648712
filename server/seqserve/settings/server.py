"""The settings of the whole server: its list of models, its listeners and its queue."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ByteSize, SecretStr, field_validator, model_validator
from pydantic_settings import NoDecode

from seqserve.contract.declaration import Command, HelpGroup, Scope, Trait
from seqserve.request.api_keys import parse_keys
from seqserve.settings.fields import CALLABLE_PATTERN, parse_list, setting

TEXT_LOG_FORMAT = "%(asctime)s %(levelname)s %(message)s"  # a line, when `log_format` is text
MODEL_NAME_PATTERN = r"^[\w.-]+$"
_MAX_PORT = 65535


class ServerSettings(BaseModel):
    """What all the models of a server have in common. An entry of `models` can set none of it."""

    models: Annotated[str | dict[str, Any] | None, NoDecode] = setting(
        None,
        "In place of `model`: a folder of models, or a table of them as JSON or in a file.",
        HelpGroup.SEVERAL_MODELS,
        scope=Scope.OPERATOR | Scope.FOLDER,
        usual_in=Command.SERVE | Command.TRANSLATE,
    )
    max_model_memory: ByteSize | None = setting(
        None,
        "What loaded models may take together. Default: from the cgroup or the card.",
        HelpGroup.SEVERAL_MODELS,
        scope=Scope.OPERATOR | Scope.FOLDER,
        traits=Trait.SAME_ANSWERS,
        gt=0,
    )
    preload: Annotated[tuple[str, ...] | None, NoDecode] = setting(
        None,
        "The models to load at start and never unload. A server's default: each that fits.",
        HelpGroup.SEVERAL_MODELS,
        scope=Scope.OPERATOR | Scope.FOLDER,
        traits=Trait.SAME_ANSWERS,
    )
    model_control: bool = setting(
        False,
        "Whether callers may use V2's load and unload.",
        HelpGroup.SEVERAL_MODELS,
        commands=Command.HTTP_SERVERS,
        traits=Trait.SAME_ANSWERS,
    )
    model_name: str = setting(
        "model",
        "The model's name in URLs. With `models`, the one to put first.",
        HelpGroup.SEVERAL_MODELS,
        scope=Scope.OPERATOR | Scope.FOLDER,
        usual_in=Command.SERVE,
        traits=Trait.SAME_ANSWERS,
        pattern=MODEL_NAME_PATTERN,
    )

    host: str = setting(
        "127.0.0.1",
        "The address of every listener. :: is every address, in IPv4 and any IPv6.",
        HelpGroup.LISTENERS,
        commands=Command.SERVERS,
        usual_in=Command.SERVERS,
        traits=Trait.LISTENER | Trait.SAME_ANSWERS,
    )
    http_port: int = setting(
        8080,
        "The REST port. 0 picks a free one.",
        HelpGroup.LISTENERS,
        commands=Command.HTTP_SERVERS,
        usual_in=Command.HTTP_SERVERS,
        traits=Trait.LISTENER | Trait.SAME_ANSWERS,
        ge=0,
        le=_MAX_PORT,
    )
    grpc_port: int = setting(
        8081,
        "The gRPC port. 0 picks a free one.",
        HelpGroup.LISTENERS,
        commands=Command.HTTP_SERVERS,
        traits=Trait.LISTENER | Trait.SAME_ANSWERS,
        ge=0,
        le=_MAX_PORT,
    )
    enable_grpc: bool = setting(
        True,
        "Whether to serve gRPC.",
        HelpGroup.LISTENERS,
        commands=Command.HTTP_SERVERS,
        traits=Trait.LISTENER | Trait.SAME_ANSWERS,
    )
    tls_certificate: str | None = setting(
        None,
        "A PEM certificate, with its chain, for TLS on REST and gRPC. A renewal is taken up.",
        HelpGroup.LISTENERS,
        commands=Command.HTTP_SERVERS,
        traits=Trait.LISTENER | Trait.SAME_ANSWERS,
    )
    tls_key: str | None = setting(
        None,
        "The certificate's private key, in PEM, with no password.",
        HelpGroup.LISTENERS,
        commands=Command.HTTP_SERVERS,
        traits=Trait.LISTENER | Trait.SAME_ANSWERS,
    )
    cors_origins: Annotated[tuple[str, ...], NoDecode] = setting(
        (),
        "The origins that a browser may call from, such as https://app.example.com, or *.",
        HelpGroup.LISTENERS,
        commands=Command.HTTP_SERVERS,
        traits=Trait.LISTENER | Trait.SAME_ANSWERS,
    )
    root_path: str = setting(
        "",
        "The prefix that a proxy strips.",
        HelpGroup.LISTENERS,
        commands=Command.HTTP_SERVERS,
        traits=Trait.LISTENER | Trait.SAME_ANSWERS,
        pattern=r"^(/[\w.~-]+)*/?$",
    )
    playground: bool = setting(
        True,
        "Whether to serve /playground.",
        HelpGroup.LISTENERS,
        commands=Command.HTTP_SERVERS,
        traits=Trait.LISTENER | Trait.SAME_ANSWERS,
    )
    predictor_class: str | None = setting(
        None,
        "A subclass of seqserve.Predictor, as module:Class, whose hooks run on KServe's routes.",
        HelpGroup.LISTENERS,
        commands=Command.HTTP_SERVERS,
        traits=Trait.LISTENER | Trait.SAME_ANSWERS,
        pattern=CALLABLE_PATTERN,
    )
    log_exception_messages: bool = setting(
        False,
        "Log the message of an exception in a hook or a worker, which may quote a caller's text.",
        HelpGroup.LISTENERS,
        traits=Trait.HOST | Trait.SAME_ANSWERS,
    )
    log_format: Literal["text", "json"] = setting(
        "text",
        "The format of the server's log.",
        HelpGroup.LISTENERS,
        commands=Command.HTTP_SERVERS,
        traits=Trait.SAME_ANSWERS,
    )
    api_key: SecretStr | None = setting(
        None,
        'The bearer key that callers need, or JSON of named ones: {"team": "key"}.',
        HelpGroup.LISTENERS,
        commands=Command.HTTP_SERVERS,
        traits=Trait.SAME_ANSWERS,
    )
    former_api_key: SecretStr | None = setting(
        None,
        "The api_key before it was changed, whose uploads the key of the same name takes over.",
        HelpGroup.LISTENERS,
        commands=Command.HTTP_SERVERS,
        traits=Trait.SAME_ANSWERS,
    )
    state_dir: str | None = setting(
        None,
        "Where uploaded glossaries and documents are kept, or none to refuse them.",
        HelpGroup.LISTENERS,
        commands=Command.HTTP_SERVERS,
        traits=Trait.LISTENER | Trait.SAME_ANSWERS,
    )

    max_request_bytes: ByteSize = setting(
        8 << 20,
        "The largest request.",
        HelpGroup.LIMITS,
        scope=Scope.OPERATOR | Scope.FOLDER,
        commands=Command.SERVERS | Command.DRILL,
        gt=0,
        le=1 << 30,
    )
    max_buffered_bytes: ByteSize = setting(
        256 << 20,
        "The most bytes that large requests may hold together.",
        HelpGroup.LIMITS,
        scope=Scope.OPERATOR | Scope.FOLDER,
        commands=Command.SERVERS | Command.DRILL,
        gt=0,
    )
    answer_cache: ByteSize = setting(
        64 << 20,
        "The memory for answers that a caller has had before. 0 turns it off.",
        HelpGroup.LIMITS,
        traits=Trait.SAME_ANSWERS,
        ge=0,
    )
    max_document_memory: ByteSize = setting(
        2 << 30,
        "The memory that parsing or writing one translated file may take.",
        HelpGroup.LIMITS,
        commands=Command.HTTP_SERVERS | Command.TRANSLATE | Command.DRILL,
        traits=Trait.SAME_ANSWERS,
        ge=16 << 20,
    )
    max_connections: int = setting(
        2048,
        "The most open connections to a port.",
        HelpGroup.LIMITS,
        scope=Scope.OPERATOR | Scope.FOLDER,
        commands=Command.SERVERS | Command.DRILL,
        traits=Trait.LISTENER,
        ge=1,
    )
    max_queue: int = setting(
        1024,
        "The most instances waiting and running together.",
        HelpGroup.LIMITS,
        scope=Scope.OPERATOR | Scope.FOLDER,
        traits=Trait.HOST | Trait.SAME_ANSWERS,
        ge=1,
    )

    @field_validator("models", mode="before")
    @classmethod
    def _parse_table(cls, value: Any) -> Any:
        is_json = isinstance(value, str) and value.lstrip().startswith(("{", "["))
        return json.loads(value) if is_json else value

    @field_validator("preload", mode="before")
    @classmethod
    def _parse_names(cls, value: Any) -> tuple[str, ...] | None:
        if value is None:
            return None
        return tuple(name for name in parse_list(value) if name)

    @field_validator("cors_origins", mode="before")
    @classmethod
    def _parse_origins(cls, value: Any) -> tuple[str, ...]:
        return tuple(origin.rstrip("/") for origin in parse_list(value))

    @field_validator("api_key", "former_api_key", mode="before")
    @classmethod
    def _check_keys(cls, value: Any) -> Any:
        if value is None or isinstance(value, SecretStr):
            return value
        text = value if isinstance(value, str) else json.dumps(value)
        parse_keys(text)  # raises ValueError
        return text

    @model_validator(mode="after")
    def _check_tls(self) -> Self:
        if bool(self.tls_certificate) != bool(self.tls_key):
            raise ValueError("tls_certificate and tls_key go together")
        return self

    @property
    def buffered_bytes(self) -> int:
        """`max_buffered_bytes`, raised if need be to leave room for one request."""
        return max(self.max_buffered_bytes, self.max_request_bytes)
