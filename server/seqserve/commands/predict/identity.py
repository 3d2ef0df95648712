"""A run's identity: digests of everything that decides its answers.

A resume journal and Ray's manifest record it, and a run may be resumed only by one with the same.
Each digest is stored under the words that finish the message "it came from a run with another
...". Those words, and the exact text that is digested, are part of the stored formats.
"""

import hashlib
import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from seqserve.commands.predict.config import RunConfig
from seqserve.contract.parameters import DECLARED
from seqserve.settings import SAME_ANSWERS_SETTINGS, Settings

if TYPE_CHECKING:  # It is slow to import, and a command first checks its flags and files.
    from seqserve.front.models.loaded_model import LoadedModel

_DIGEST_CHARS = 16

# These name the model, which is identified by its weights instead.
_MODEL_SETTINGS = ("model", "generator")

# Version 1 of the journal has one digest of all these settings, in this order, with these defaults.
_VERSION_1_DEFAULTS: dict[str, Any] = {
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


def run_identity(
    config: RunConfig, model: "LoadedModel", output_format: str, journal_version: int
) -> dict[str, str]:
    """Return the identity of a run on this machine, as that version of the journal records it."""
    if journal_version == 1:
        texts = _version_1_texts(config, model, output_format)
        return {aspect: _digest(text) for aspect, text in texts.items()}
    return digest_each(
        {
            **(model.digests if journal_version >= 3 else {}),
            "model": model.weights.revision,
            **flag_aspects(config, output_format),
            "adapter": model.adapter_weights.revision,
            "annotator": model.stages.annotator_facts.checksum,
        }
    )


def flag_aspects(config: RunConfig, output_format: str) -> dict[str, Any]:
    """Return the values of an identity that are known without loading the model.

    Defaults are left out, so that a later release can add a setting or a column and still resume.
    """
    excluded = {*SAME_ANSWERS_SETTINGS, *_MODEL_SETTINGS, "prompt"}
    columns = {field: column for field, column in asdict(config.columns).items() if column}
    return {
        "prompt": config.settings.prompt,
        "setting": config.settings.model_dump(exclude=excluded, exclude_defaults=True),
        "set of parameters": config.parameters,
        "choice of columns": columns,
        "format": output_format,
    }


def digest_each(aspects: dict[str, Any]) -> dict[str, str]:
    """Return a digest of each value's JSON, under the same key."""
    return {aspect: _digest(json.dumps(value, sort_keys=True)) for aspect, value in aspects.items()}


def _version_1_texts(config: RunConfig, model: "LoadedModel", output_format: str) -> dict[str, str]:
    """Return the texts that version 1 of the journal digests.

    A setting that version 1 does not list counts only if it departs from its default. If it is also
    a request parameter, it counts among the parameters.
    """
    explicit = config.settings.model_dump(exclude_unset=True)
    settings = {name: explicit.get(name, default) for name, default in _VERSION_1_DEFAULTS.items()}
    parameters = {}
    for name in explicit.keys() - {*_VERSION_1_DEFAULTS, *SAME_ANSWERS_SETTINGS, *_MODEL_SETTINGS}:
        if explicit[name] == Settings.model_fields[name].default:
            continue
        if name in DECLARED:
            parameters[name] = explicit[name]
        else:
            settings[name] = explicit[name]
    columns = config.columns
    return {
        "model": repr(model.weights.sampled_revision),
        "prompt": repr(config.settings.prompt),
        "set of parameters": repr(sorted((parameters | config.parameters).items())),
        "setting": repr(settings),
        "choice of columns": (
            f"Columns(text={columns.text!r}, context={columns.context!r}, "
            f"question={columns.question!r}, target={columns.target!r}, also=(), "
            f"placeholders={columns.placeholders!r})"
        ),
        "format": repr(output_format),
    }


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_CHARS]
