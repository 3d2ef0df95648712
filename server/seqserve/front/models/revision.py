"""The revision that a model is served under: a short hash of all that decides its answers.

It covers the weights, the configs and the tokenizer, the adapters, the prompt, the defaults, the
glossaries, the annotators with their catalogs, and the source of the operator's own classes. Files
count by their contents, and never by their paths, so replicas agree wherever a model is mounted.
"""

import hashlib
import json
import os
import sys
from collections.abc import Iterable
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from seqserve.contract.annotation import is_custom
from seqserve.contract.declaration import HelpGroup, Trait
from seqserve.formats.revision import REVISION_CHARS, WeightFiles, file_digest
from seqserve.front.models.pools import PoolSpec
from seqserve.settings import DECLARATIONS, Settings

_MODEL_FILES = """config.json generation_config.json adapter_config.json tokenizer* *vocab*
special_tokens_map.json added_tokens.json merges.txt *.model *.spm *.codes *.jinja""".split()
# The keys of a stage's config that name a model's folder.
_MODEL_KEYS = ("folder", "merged", "tokenizer", "base", "bert", "link_model")

_NOT_BY_VALUE = Trait.SAME_ANSWERS | Trait.PATH | Trait.PATH_TABLE
_SETTINGS_BY_VALUE = {
    name
    for name, declared in DECLARATIONS.items()
    if not declared.traits & _NOT_BY_VALUE
    and declared.group not in (HelpGroup.LIMITS, HelpGroup.SEVERAL_MODELS)
} - {"bootleg_python"} | {"max_input_tokens", "max_output_tokens"}  # these two cut texts


def data_files(settings: Settings, specs: list[PoolSpec]) -> dict[str, list[str]]:
    """Return the files and folders that a model reads besides its weights, by what they are."""
    config = specs[0].stage.config  # the annotator's, if there is one
    paths: dict[str, Iterable[str | None]] = {
        "catalog": [config.get("catalog"), *(path for _, path, _ in config.get("catalogs", ()))],
        "set of link rules": [config.get("link_rules")],
        "glossary": [path for _, path in sorted(settings.glossaries.items())],
        "calibration": [settings.calibration],
        "table of genienlp's": [settings.type_mapping, settings.banned_phrases],
    }
    if settings.memories:  # a run with none keeps the digests that its journal has stored
        paths["translation memory"] = settings.memories
    return {kind: [path for path in some if path] for kind, some in paths.items()}


def data_digests(files_by_kind: dict[str, list[str]]) -> dict[str, str]:
    """Return a short digest of each kind's contents. Journals and Ray's parts store them."""
    return {
        kind: _short_hash([_data_digests(path) for path in paths])
        for kind, paths in files_by_kind.items()
    }


def _short_hash(value: Any) -> str:
    text = json.dumps(value, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:REVISION_CHARS]


def served_revision(settings: Settings, specs: list[PoolSpec]) -> str:
    """Return the revision of the model that these settings and stages make. It reads the files."""
    parts: dict[str, Any] = {
        "settings": settings.model_dump(
            mode="json", include=_SETTINGS_BY_VALUE, exclude_defaults=True
        ),
        "stages": [_stage_digests(spec) for spec in specs],
        "data": data_digests(data_files(settings, specs)),
        "glossaries": sorted(settings.glossaries),
        "code": [
            _source_digests(name)
            for name in (*settings.annotators, settings.predictor_class or "")
            if is_custom(name)
        ],
    }
    return _short_hash(parts)


def _stage_digests(spec: PoolSpec) -> dict[str, Any]:
    config = spec.stage.config
    digests: dict[str, Any] = {"weights": spec.weights.revision}
    for key in _MODEL_KEYS:
        if config.get(key):
            digests[key] = _small_file_digests(config[key])
    if link_model := config.get("link_model"):
        digests["link_weights"] = WeightFiles.of([link_model]).revision
    digests["adapters"] = {
        name: [WeightFiles.of([folder]).revision, _small_file_digests(folder)]
        for name, folder in config.get("adapters", {}).items()
    }
    return digests


def _small_file_digests(folder: str) -> list[str]:
    """Return the digests of a model's configs and its tokenizer."""
    files = {file for pattern in _MODEL_FILES for file in Path(folder).glob(pattern)}
    return [file_digest(file) for file in sorted(files) if file.is_file()]


def _data_digests(name: str) -> list[str]:
    """Return the digest of a file, or those of a folder's files at any depth."""
    path = Path(name).expanduser()
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [file_digest(file) for file in files if file.is_file()]


def _source_digests(reference: str) -> list[str]:
    """Return the digest of the module in `module:name`, which is found without being imported."""
    folders, source = [os.getcwd(), *sys.path], None
    for name in reference.partition(":")[0].split("."):
        module = PathFinder.find_spec(name, folders)
        if module is None:
            return []
        folders, source = list(module.submodule_search_locations or ()), module.origin
    return _data_digests(source) if source else []
