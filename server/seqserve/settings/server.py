"""The settings of the whole server."""

import json
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ByteSize,
    SecretStr,
    field_validator,
)
from pydantic_settings import NoDecode

from seqserve.request.api_keys import parse_keys
from seqserve.settings.model import NAME, as_list, setting


class ServerSettings(BaseModel):
    models: Annotated[str | dict[str, Any] | None, NoDecode] = setting(
        None, "In place of `model`: a folder of models, or a table of them as JSON or in a file."
    )
    max_model_memory: ByteSize | None = setting(
        None, "What loaded models may take together. Default: from the cgroup or the card.", gt=0
    )
    preload: Annotated[tuple[str, ...] | None, NoDecode] = setting(
        None, "The models to load at start and never unload. Default: in order, while they fit."
    )
    model_control: bool = setting(False, "Whether callers may use V2's load and unload.")
    model_name: str = setting(
        "model", "The name in URLs. With `models`, the one to put first.", pattern=NAME
    )

    host: str = setting("127.0.0.1", "The address of every listener.")
    http_port: int = setting(8080, "The REST port. 0 picks a free one.", ge=0, le=65535)
    grpc_port: int = setting(8081, "The gRPC port. 0 picks a free one.", ge=0, le=65535)
    enable_grpc: bool = setting(True, "Whether to serve gRPC.")

    cors_origins: Annotated[tuple[str, ...], NoDecode] = setting(
        (), "The origins that a browser may call from, such as https://app.example.com, or *."
    )
    root_path: str = setting("", "The prefix that a proxy strips.", pattern=r"^(/[\w.~-]+)*/?$")
    playground: bool = setting(True, "Whether to serve /playground.")
    log_format: Literal["text", "json"] = setting("text", "Of the server's log.")
    api_key: SecretStr | None = setting(
        None, 'The bearer key that callers need, or JSON of named ones: {"team": "key"}.'
    )

    state_dir: str | None = setting(
        None, "Where uploaded glossaries and documents are kept, or none to refuse them."
    )

    max_request_bytes: ByteSize = setting(8 << 20, "The largest request.", gt=0, le=1 << 30)
    max_buffered_bytes: ByteSize = setting(
        256 << 20, "The most bytes that large requests may hold together.", gt=0
    )
    max_connections: int = setting(2048, "The most open connections to a port.", ge=1)
    max_queue: int = setting(1024, "The most instances waiting and running together.", ge=1)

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
        return tuple(origin.rstrip("/") for origin in as_list(value))

    @field_validator("models", mode="before")
    @classmethod
    def _table_from_json(cls, value: Any) -> Any:
        is_json = isinstance(value, str) and value.lstrip().startswith(("{", "["))
        return json.loads(value) if is_json else value

    @field_validator("preload", mode="before")
    @classmethod
    def _split_names(cls, value: Any) -> Any:
        return None if value is None else tuple(filter(None, as_list(value)))

    @property
    def buffered_bytes(self) -> int:
        """max_buffered_bytes, with room for one request."""
        return max(self.max_buffered_bytes, self.max_request_bytes)
