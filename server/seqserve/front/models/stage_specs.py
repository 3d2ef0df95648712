"""From settings to what each stage is to load. Downloads whatever is named by a hub id."""

import asyncio
import contextlib
import filecmp
import logging
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from seqserve.contract.annotation import CUSTOM, annotator_kind
from seqserve.contract.errors import StartError
from seqserve.contract.generation import GeneratorConfig
from seqserve.formats import model_folder
from seqserve.formats.adapter_folder import AdapterFolder
from seqserve.formats.bootleg_folder import BootlegFolder
from seqserve.formats.entity_db_folder import find_entity_db
from seqserve.formats.genie_folder import GenieFolder
from seqserve.settings import Settings
from seqserve.workers.launcher import StageSpec, load

log = logging.getLogger(__name__)

_BOOTLEG_1_0 = "seqserve.stages.annotate.bootleg.package_1_0:Package10Stage"
_CHECKOUT = Path(__file__).parents[4]
_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?(@\w[\w./-]*)?")


_OF_A_GENERATOR = """model generator tokenizer checkpoint_name devices draft_history drafts dtype
engine int8_drafts kernels max_batch_size max_batch_tokens threads""".split()


async def stage_specs(settings: Settings) -> list[StageSpec]:
    """The annotator's, if it has one, and then the generator's."""
    generator = await generator_spec(settings) if settings.generates else None
    return [spec for spec in (await annotator_spec(settings), generator) if spec]


async def with_adapters_of(others: Iterable[Settings], own: Settings, spec: StageSpec) -> StageSpec:
    """Adds the adapters of those that have the same generator, so that one pool serves all."""
    adapters = dict(spec.config["adapters"])
    for other in others:
        if all(getattr(other, name) == getattr(own, name) for name in _OF_A_GENERATOR):
            for name in other.adapters.keys() - adapters.keys():
                with contextlib.suppress(StartError):  # its own load will say so
                    adapters[name] = await _local_folder(other.adapters[name], other)
    return replace(spec, config=spec.config | {"adapters": adapters})


async def generator_spec(settings: Settings) -> StageSpec:
    base = settings.generator or settings.model
    config = GeneratorConfig(
        folder=await _local_folder(base, settings, is_generator=True),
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
    model_folder.refuse_a_folder_with_no_model(Path(config["folder"]))
    model_folder.refuse_decoder_only(Path(config["folder"], "config.json"), base)
    if settings.tokenizer:
        config["tokenizer"] = await _local_folder(settings.tokenizer, settings, weights=False)
    if AdapterFolder.is_one(config["folder"]):
        merged = AdapterFolder(config["folder"], base)
        config["merged"], base = config["folder"], merged.base
        try:
            config["folder"] = await _local_folder(base or "its base_model_name_or_path", settings)
        except StartError as error:
            raise merged.refusal(f"needs its base. {error}") from None
    config["adapters"] = {n: await _local_folder(p, settings) for n, p in settings.adapters.items()}
    for name, path in config["adapters"].items():
        await asyncio.to_thread(
            _check_base, AdapterFolder(path, name), base, Path(config["folder"])
        )
    if genie := GenieFolder.find(config["folder"]):
        try:
            config["base"] = await _local_folder(genie.base, settings, weights=False)
        except StartError as error:
            raise StartError(
                f"The model needs its pretrained_model's config.json. {error}"
            ) from None
        config["checkpoint"] = settings.checkpoint_name
    return StageSpec("generate", "seqserve.stages.generate.stage:GenerateStage", dict(config))


async def annotator_spec(settings: Settings) -> StageSpec | None:
    """Its config has the `catalogs`, and the `folder` of its model if it needs one."""
    if (kind := annotator_kind(settings.annotator)) is None:
        return None
    factory = f"seqserve.stages.annotate.{kind.stage}"
    if kind is CUSTOM:
        return StageSpec("annotate", factory, {"annotator": settings.annotator})
    paths = [_existing("the catalog", one) for one in settings.catalogs]
    columns = settings.catalog_columns
    each = columns if isinstance(columns, list) else [columns] * len(paths)
    config: dict[str, Any] = {
        "catalogs": list(zip(_names(settings.catalogs), paths, each, strict=True))
    }
    config["link_rules"] = settings.link_rules and _existing("link_rules", settings.link_rules)
    if settings.link_model:
        config["link_model"] = await _local_folder(settings.link_model, settings)
    config["min_link_probability"] = settings.min_link_probability
    config["encoding"] = settings.catalog_encoding
    if kind.is_bootleg:
        config = await _bootleg_config(settings, Path(paths[0]) if paths else None)
    elif "annotator_model" in kind.needs:
        config["folder"] = await _local_folder(settings.annotator_model or "", settings)
    config |= settings.model_dump(include={"devices", "engine", "kernels"})
    bootleg = BootlegFolder(config["folder"]) if kind.is_bootleg else None
    if bootleg and (bootleg.is_1_0 or "bootleg_python" not in kind.needs):
        config["bert"] = await _local_folder(bootleg.bert, settings, weights=False)
    if bootleg and bootleg.is_1_0:
        return StageSpec("annotate", _BOOTLEG_1_0, config, _python_for_1_0(settings))
    if "bootleg_python" in kind.needs:
        return StageSpec("annotate", factory, config, settings.bootleg_python or "")
    return StageSpec("annotate", factory, config)


def _python_for_1_0(settings: Settings) -> str:
    """`make bootleg-env` puts 1.0.5's environment inside 1.1.0's, so one setting names both."""
    given = settings.bootleg_python
    root = Path(given).expanduser().absolute().parent.parent if given else _CHECKOUT / ".bootleg"
    if (inner := root / "1.0/bin/python").exists():
        return str(inner)
    if not given:
        raise StartError(
            f"{settings.annotator_model} is from Bootleg 1.0.x, which needs its own Python: run "
            "`make bootleg-env`, or use the image's bootleg target. To link against the same "
            "database without it, set annotator to catalog"
        )
    return given


def _existing(what: str, name: str) -> str:
    if not (path := Path(name).expanduser().resolve()).exists():
        raise StartError(f"Bad setting: {what} {name} does not exist")
    return str(path)


def _names(catalogs: list[str]) -> list[str]:
    """What links call them: each file's name less its endings, or its path where two share that."""
    stems = [Path(one).name.partition(".")[0] for one in catalogs]
    own = [
        stem if stem and stems.count(stem) == 1 else one
        for stem, one in zip(stems, catalogs, strict=True)
    ]
    return own if len(own) != 1 else [""]


def _check_base(adapter: AdapterFolder, served: str, folder: Path) -> None:
    """By its weights or its name, where those tell. The worker checks every shape."""
    own = Path(adapter.base or folder).expanduser()
    if own.is_dir():
        names = [path.name for path in own.glob("model*.safetensors")]
        is_same = own.samefile(folder) or not filecmp.cmpfiles(own, folder, names, shallow=False)[1]
    elif _HUB_ID.fullmatch(adapter.base) and not Path(served).expanduser().is_dir():
        is_same = len({Path(n.partition("@")[0]).name.lower() for n in (adapter.base, served)}) == 1
    else:
        return log.warning(
            "The adapter %s is for %s, which is taken to be this model.", adapter.name, own
        )
    if not is_same:
        raise adapter.refusal(f"is for another base, {adapter.base}")
    return None


async def _bootleg_config(settings: Settings, catalog: Path | None) -> dict[str, Any]:
    model, genie = settings.annotator_model or "", settings.genie
    if genie and not Path(model).is_dir():
        raise StartError(
            f"There is no Bootleg model at {model}. "
            "To link against the same database without one, set annotator to catalog"
        )
    folder = BootlegFolder(await _local_folder(model, settings))
    if (database := find_entity_db(catalog or folder.path)) is None:
        raise StartError(
            f"Bad setting: annotator {settings.annotator} needs an entity_db folder as its catalog"
        )
    return {
        "folder": str(folder.path),
        "catalog": str(database),
        "embeddings": settings.bootleg_embeddings,
        "readings": genie.max_qids if genie else 1,
        "alias_words": [genie.get("min_entity_len", 1), genie.get("max_entity_len", 4)]
        if genie
        else [1, 6],
        "lowers": bool(genie and genie.get("lower")),
    }


async def _local_folder(
    name: str, settings: Settings, weights: bool = True, is_generator: bool = False
) -> str:
    path = Path(name).expanduser()
    if path.is_dir():
        return str(path.resolve())
    if path.exists() or not _HUB_ID.fullmatch(name):
        raise StartError(f"{name} is not a folder")
    config = {"name": name, "weights": weights, "is_generator": is_generator}
    config["patience"] = settings.start_timeout
    spec = StageSpec("download", "seqserve.stages.download:Download", config)
    process, loaded = await load(spec, None)
    await process.end()
    return str(loaded.info)
