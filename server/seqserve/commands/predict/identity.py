"""What decides a run's answers, as digests. A run may be resumed only with the same."""

import hashlib
import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from seqserve.commands.predict.setup import Setup
from seqserve.contract.parameters import DECLARED
from seqserve.settings import Settings

if TYPE_CHECKING:
    from seqserve.front.models.loaded_model import LoadedModel

# These change how fast the answers come, and not what they are. A run may resume with others.
_ABOUT_SPEED = """api_key cors_origins devices draft_history drafts enable_grpc grpc_port host
http_port int8_drafts log_format max_batch_size max_batch_tokens max_queue max_worker_memory
max_model_memory model_control model_name playground preload
request_timeout root_path stall_timeout standby start_timeout state_dir threads""".split()

# Version 1 has one digest of all these settings, in this order, with these defaults.
_VERSION_1: dict[str, Any] = {
    "tokenizer": None,
    "adapters": {},
    "annotator": "none",
    "annotator_model": None,
    "catalog": None,
    "catalog_columns": None,
    "encoding": None,
    "catalog_encoding": None,
    "min_link_probability": None,
    "bootleg_embeddings": True,
    "bootleg_python": None,
    "prompt": "{text}",
    "entity_markup": "off",
    "entity_start": "<e>",
    "entity_end": "</e>",
    "checkpoint_name": "best.pth",
    "database_dir": None,
    "type_mapping": None,
    "banned_phrases": None,
    "genie_task": "generic",
    "genie_options": None,
    "dtype": "auto",
    "engine": "auto",
    "kernels": "auto",
    "max_input_tokens": None,
    "max_output_tokens": None,
    "max_beams": 16,
    "max_return_sequences": 16,
    "max_input_chars": 100000,
    "max_instances": 256,
    "max_request_bytes": 8388608,
    "max_buffered_bytes": 268435456,
    "max_connections": 2048,
    "source_language": None,
    "target_language": None,
    "split": "off",
    "unreadable": "report",
    "clean_up_tokenization_spaces": None,
    "choices": None,
    "regex": None,
    "json_schema": None,
    "grammar": None,
    "calibration": None,
    "overflow": "reject",
    "on_error": "fail",
}


def identity(version: int, setup: Setup, model: "LoadedModel", kind: str) -> dict[str, str]:
    """By the words for what differs. `kind` is the output's format."""
    if version == 1:
        return {name: _digest(text) for name, text in _version_1(setup, model, kind).items()}
    found = {"model": model.revision} | of_the_flags(setup, kind)
    checksum = model.stages.annotator_facts.checksum
    return digests(found | {"adapter": model.adapter_weights.revision, "annotator": checksum})


def of_the_flags(setup: Setup, kind: str) -> dict[str, Any]:
    # Only what departs from its default, so that a later version may add a setting or a column.
    settings = setup.settings.model_dump(
        exclude={*_ABOUT_SPEED, "model", "generator", "prompt"}, exclude_defaults=True
    )
    return {
        "prompt": setup.settings.prompt,
        "setting": settings,
        "set of parameters": setup.parameters,
        "choice of columns": {name: own for name, own in asdict(setup.columns).items() if own},
        "format": kind,
    }


def digests(values: dict[str, Any]) -> dict[str, str]:
    return {name: _digest(json.dumps(value, sort_keys=True)) for name, value in values.items()}


def _version_1(setup: Setup, model: "LoadedModel", kind: str) -> dict[str, str]:
    given = setup.settings.model_dump(exclude_unset=True)
    since = given.keys() - {*_VERSION_1, *_ABOUT_SPEED, "model", "generator"}
    added = {name: given[name] for name in since if given[name] != _default(name)}
    parameters = {name: added.pop(name) for name in since & DECLARED.keys() & added.keys()}
    names = ("text", "context", "question", "target", "also", "placeholders")
    columns = ", ".join(f"{name}={getattr(setup.columns, name)!r}" for name in names)
    return {
        "model": repr(model.weights.sampled_revision),
        "prompt": repr(setup.settings.prompt),
        "set of parameters": repr(sorted((parameters | setup.parameters).items())),
        "setting": repr({name: given.get(name, own) for name, own in _VERSION_1.items()} | added),
        "choice of columns": f"Columns({columns})",
        "format": repr(kind),
    }


def _default(name: str) -> Any:
    return Settings.model_fields[name].default


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
