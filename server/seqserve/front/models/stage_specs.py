"""Turns a model's settings into a StageSpec for each of its stages.

A spec names only local paths, so whatever the settings name by a hub id is downloaded here. Every
public function raises StartError for a setting that cannot be used.
"""

import asyncio
import contextlib
import filecmp
import json
import logging
import os
import re
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

from seqserve.contract.annotation import CUSTOM, AnnotatorKind, annotator_kind, is_custom
from seqserve.contract.errors import StartError
from seqserve.contract.generation import GeneratorConfig
from seqserve.formats import model_folder
from seqserve.formats.adapter_folder import AdapterFolder
from seqserve.formats.bootleg_folder import BootlegFolder
from seqserve.formats.entity_db_folder import find_entity_db
from seqserve.formats.genie_folder import GenieFolder
from seqserve.formats.model_kind import Role, require_kind
from seqserve.formats.paths import real_path
from seqserve.formats.user_cache import read_cached, write_cached
from seqserve.settings import GENERATOR_SETTINGS, Settings
from seqserve.workers.launcher import StageSpec, load_early, spawn_and_load

log = logging.getLogger(__name__)

_GENERATE_STAGE = "seqserve.stages.generate.stage:GenerateStage"
_BOOTLEG_1_0_STAGE = "seqserve.stages.annotate.bootleg.package_1_0:Package10Stage"
_DOWNLOAD_STAGE = "seqserve.stages.download:Download"
_CHECKOUT = Path(__file__).parents[4]
_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?(@\w[\w./-]*)?")  # as in owner/name@revision
_HUB_URL = re.compile(
    r"(?:hf://|https://(?:huggingface|hf)\.co/)([\w.-]+(?:/[\w.-]+)?)(?:(?::|@|/tree/)([\w.-]+))?/?"
)
_is_guessing = ContextVar("is_guessing", default=False)


async def stage_specs(settings: Settings) -> list[StageSpec]:
    """Return the specs of the stages that the model has, with the annotator's first."""
    generator = await generator_spec(settings) if settings.generates else None
    annotator = await annotator_spec(settings)
    return [spec for spec in (annotator, generator) if spec]


async def likely_specs(settings: Settings) -> list[StageSpec]:
    """Return the specs as they are if the hub has nothing new, and begin to ask it."""
    _is_guessing.set(True)  # for this task alone
    return await stage_specs(settings)


# The generator


async def generator_spec(settings: Settings) -> StageSpec:
    """Return the generator's spec, after checking that its folders and adapters suit each other."""
    base_name = settings.generator or settings.model
    config = GeneratorConfig(
        folder=await _local_folder(base_name, settings, role="generator"),
        devices=settings.devices,
        dtype=settings.dtype,
        engine=settings.engine,
        kernels=settings.kernels,
        drafts=settings.drafts,
        draft_history=settings.draft_history,
        int8_drafts=settings.int8_drafts,
        max_batch_tokens=settings.max_batch_tokens,
        sizes_cache="max_batch_tokens" not in settings.model_fields_set,
    )
    if settings.max_model_memory and config["sizes_cache"]:
        config["max_card_bytes"] = settings.max_model_memory
    model_folder.require_model_config(Path(config["folder"]))
    if settings.tokenizer:
        config["tokenizer"] = await _local_folder(settings.tokenizer, settings, weights=False)

    if AdapterFolder.is_adapter(config["folder"]):
        # The model is itself an adapter. The worker loads its base, and merges it in.
        merged = AdapterFolder(config["folder"], base_name)
        config["merged"] = config["folder"]
        base_name = merged.base
        try:
            # If the adapter names no base, the error names the key that it lacks.
            base_name = base_name or "its base_model_name_or_path"
            small_files = await _local_folder(base_name, settings, weights=False, role="generator")
        except StartError as error:
            raise merged.refusal(f"needs its base. {error}") from None
        merged.refuse_added_tokens(Path(small_files))
        config["folder"] = await _local_folder(base_name, settings)

    config["adapters"] = {
        name: await _local_folder(source, settings) for name, source in settings.adapters.items()
    }
    for name, path in config["adapters"].items():
        adapter = AdapterFolder(path, name)
        await asyncio.to_thread(_check_adapter_base, adapter, base_name, Path(config["folder"]))

    if genie := GenieFolder.find(config["folder"]):
        try:
            config["base"] = await _local_folder(genie.base, settings, weights=False)
        except StartError as error:
            raise StartError(
                f"The model needs its pretrained_model's config.json. {error}"
            ) from None
        config["checkpoint"] = settings.checkpoint_name
    return StageSpec("generate", _GENERATE_STAGE, dict(config), has_gpu_kernels=True)


async def with_adapters_of(
    others: Iterable[Settings], settings: Settings, spec: StageSpec
) -> StageSpec:
    """Return `spec` with the adapters of those `others` that have the same generator.

    One pool can then serve all their names.
    """
    adapters = dict(spec.config["adapters"])
    for neighbour in others:
        if all(getattr(neighbour, name) == getattr(settings, name) for name in GENERATOR_SETTINGS):
            for name in neighbour.adapters.keys() - adapters.keys():
                with contextlib.suppress(StartError):  # the neighbour's own load will report it
                    adapters[name] = await _local_folder(neighbour.adapters[name], neighbour)
    return replace(spec, config=spec.config | {"adapters": adapters})


def _check_adapter_base(adapter: AdapterFolder, served_name: str, served_folder: Path) -> None:
    """Raise StartError if the adapter was trained on another model than the one that is served.

    Folders are compared by their weights, and hub ids by their names. Where neither can be done,
    the adapter is accepted with a warning. The worker checks every shape in any case.
    """
    adapter.refuse_added_tokens(served_folder)
    base_folder = Path(adapter.base or served_folder).expanduser()
    if base_folder.is_dir():
        is_same = _have_same_weights(base_folder, served_folder)
    elif _HUB_ID.fullmatch(adapter.base) and not Path(served_name).expanduser().is_dir():
        is_same = _bare_name(adapter.base) == _bare_name(served_name)
    else:
        log.warning(
            "The adapter %s is for %s, which is taken to be this model.", adapter.name, base_folder
        )
        return
    if not is_same:
        raise adapter.refusal(f"is for another base, {adapter.base}")


def _have_same_weights(base_folder: Path, served_folder: Path) -> bool:
    if base_folder.samefile(served_folder):
        return True
    names = [path.name for path in base_folder.glob("model*.safetensors")]
    _, differing, _ = filecmp.cmpfiles(base_folder, served_folder, names, shallow=False)
    return not differing


def _bare_name(hub_id: str) -> str:
    """Drop the owner and the revision: `Google/T5-small@main` gives `t5-small`."""
    return Path(hub_id.partition("@")[0]).name.lower()


# The annotator


async def annotator_spec(settings: Settings) -> StageSpec | None:
    """Return the spec of the stage that runs the model's annotators, or None if it has none."""
    kind = annotator_kind(settings.annotators)
    if kind is None:
        return None
    spec = await _built_in_annotator_spec(kind, settings)
    if not any(map(is_custom, settings.annotators)):
        return spec
    return replace(spec, config=spec.config | {"annotators": settings.annotators})


async def _built_in_annotator_spec(kind: AnnotatorKind, settings: Settings) -> StageSpec:
    """Its config has the `catalogs`, and the `folder` of its model if it needs one."""
    factory = f"seqserve.stages.annotate.{kind.stage}"
    if kind is CUSTOM:
        if settings.catalog:
            log.warning(
                "The catalog is not used, since annotator names only your own. To run both, "
                "list them, as in %s,%s.",
                "ner" if settings.annotator_model else "catalog",
                ",".join(settings.annotators),
            )
        return StageSpec("annotate", factory, {})

    catalog_paths = [_existing_path("the catalog", catalog) for catalog in settings.catalogs]
    config = await _linker_config(settings, catalog_paths)
    if kind.is_bootleg:
        config = await _bootleg_config(settings, catalog_paths)
    elif "annotator_model" in kind.needs:
        config["folder"] = await _local_folder(
            settings.annotator_model or "", settings, role="tagger"
        )
        if settings.dtype == "int8":
            config["dtype"] = "int8"
    config |= settings.model_dump(include={"devices", "engine", "kernels"})

    needs_other_python = "bootleg_python" in kind.needs
    if kind.is_bootleg:
        bootleg = BootlegFolder(config["folder"])
        if bootleg.is_1_0 or not needs_other_python:
            config["bert"] = await _local_folder(bootleg.bert, settings, weights=False)
        if bootleg.is_1_0:
            python = _python_for_bootleg_1_0(settings)
            return StageSpec("annotate", _BOOTLEG_1_0_STAGE, config, python=python)
    if needs_other_python:
        return StageSpec("annotate", factory, config, python=settings.bootleg_python or "")
    return StageSpec("annotate", factory, config)


async def _linker_config(settings: Settings, catalog_paths: list[str]) -> dict[str, Any]:
    columns = settings.catalog_columns
    columns_by_catalog = columns if isinstance(columns, list) else [columns] * len(catalog_paths)
    names = _catalog_names(settings.catalogs)
    config: dict[str, Any] = {
        "catalogs": list(zip(names, catalog_paths, columns_by_catalog, strict=True)),
        "link_rules": settings.link_rules,
        "min_link_probability": settings.min_link_probability,
        "encoding": settings.catalog_encoding,
    }
    if settings.link_rules:
        config["link_rules"] = _existing_path("link_rules", settings.link_rules)
    if settings.link_model:
        config["link_model"] = await _local_folder(settings.link_model, settings)
    return config


def _catalog_names(catalogs: list[str]) -> list[str]:
    """Return the name by which links refer to each catalog.

    It is the file's name without its endings, or its path if two files share that name. A lone
    catalog's name is empty.
    """
    if len(catalogs) == 1:
        return [""]
    stems = [Path(catalog).name.partition(".")[0] for catalog in catalogs]
    return [
        stem if stem and stems.count(stem) == 1 else catalog
        for stem, catalog in zip(stems, catalogs, strict=True)
    ]


async def _bootleg_config(settings: Settings, catalog_paths: list[str]) -> dict[str, Any]:
    model = settings.annotator_model or ""
    genie = settings.genie
    if genie and not Path(model).is_dir():
        raise StartError(
            f"There is no Bootleg model at {model}. "
            "To link against the same database without one, set annotator to catalog"
        )
    folder = BootlegFolder(await _local_folder(model, settings))
    database = find_entity_db(Path(catalog_paths[0]) if catalog_paths else folder.path)
    if database is None:
        raise StartError(
            f"Bad setting: annotator {settings.built_in_annotator} "
            "needs an entity_db folder as its catalog"
        )
    config: dict[str, Any] = {
        "folder": str(folder.path),
        "catalog": str(database),
        "embeddings": settings.bootleg_embeddings,
        "readings": 1,
        "alias_words": [1, 6],  # the fewest and the most words in an alias
        "lowers": False,
    }
    if genie:
        config["readings"] = genie.max_qids
        config["alias_words"] = [genie.get("min_entity_len", 1), genie.get("max_entity_len", 4)]
        config["lowers"] = bool(genie.get("lower"))
    return config


def _python_for_bootleg_1_0(settings: Settings) -> str:
    """Return the interpreter that has Bootleg 1.0.5.

    `make bootleg-env` puts its environment inside that of 1.1.0, so one setting leads to both.
    """
    if settings.bootleg_python:
        environment = Path(settings.bootleg_python).expanduser().absolute().parent.parent
    else:
        environment = _CHECKOUT / ".bootleg"
    nested_python = environment / "1.0/bin/python"
    if nested_python.exists():
        return str(nested_python)
    if settings.bootleg_python:
        return settings.bootleg_python
    raise StartError(
        f"{settings.annotator_model} is from Bootleg 1.0.x, which needs its own Python: run "
        "`make bootleg-env`, or use the image's bootleg target. To link against the same "
        "database without it, set annotator to catalog"
    )


# Paths


def _existing_path(description: str, name: str) -> str:
    path = real_path(Path(name).expanduser())
    if not path.exists():
        raise StartError(f"Bad setting: {description} {name} does not exist")
    return str(path)


async def _local_folder(
    name: str, settings: Settings, weights: bool = True, role: Role | None = None
) -> str:
    """Return the folder that `name` is or, for a hub id, the one that it is downloaded to.

    A download runs as a stage in a process of its own, which ends when the stage has loaded. With
    a `role`, a model of another kind is refused.
    """
    folder = Path(name).expanduser()
    if not folder.is_dir():
        if folder.exists() or not _HUB_ID.fullmatch(name):
            raise StartError(_why_not_a_model(name))
        config = {"name": name, "weights": weights, "role": role}
        config["patience"] = settings.start_timeout
        spec = StageSpec("download", _DOWNLOAD_STAGE, config)
        folder = await _download(spec)
    model_folder.require_readable(folder)
    if role:
        files = [file.name for file in (*folder.iterdir(), *folder.glob("onnx/*"))]
        require_kind(role, name, folder, files)
    return str(real_path(folder))


async def _download(spec: StageSpec) -> Path:
    """Return the folder that a download gives, or for `likely_specs` the one that it gave last."""
    variables = [os.environ.get(name) for name in ("HF_HOME", "HF_HUB_CACHE", "HF_ENDPOINT")]
    key = json.dumps([spec.config["name"], spec.config["weights"], variables]).encode()
    last_folder = read_cached("downloads", key)
    if _is_guessing.get():
        load_early(spec)
        if not last_folder or not Path(last_folder).is_dir():
            raise StartError("it has yet to be downloaded")
        return Path(last_folder)
    process, loaded = await spawn_and_load(spec, timeout=None)
    await process.end()
    if loaded.info != last_folder:
        write_cached("downloads", key, loaded.info)
    return Path(loaded.info)


def _why_not_a_model(name: str) -> str:
    """Say what a name is that is neither a folder nor a hub id, and what to give in its place."""
    path = Path(name).expanduser()
    if hub_url := _HUB_URL.fullmatch(name):
        hub_id = "@".join(part for part in hub_url.groups() if part)
        return f"{name} is a URL. Give the hub id alone: {hub_id}"
    if "://" in name:
        return (
            f"{name} is a storage URI, which KServe downloads and the server does not. Give it as "
            "storageUri (the chart's model.storageUri), or copy the model to a folder and name that"
        )
    if path.is_file():
        return f"{name} is not a folder. Name the folder that has the model's config.json"
    if path.is_symlink():
        return f"{name} is not a folder: it links to {path.readlink()}, which has gone"
    return f"{name} is not a folder: nothing is there. Check the path, and that it is mounted"
