"""From settings to what each stage is to load. Downloads whatever is named by a hub id."""

import re
from pathlib import Path
from typing import Any

from seqserve.contract.annotation import CUSTOM, annotator_kind
from seqserve.contract.start_error import StartError
from seqserve.formats.bootleg_folder import BootlegFolder
from seqserve.formats.entity_db_folder import find_entity_db
from seqserve.formats.genie_folder import GenieFolder
from seqserve.settings import Settings
from seqserve.workers.launcher import StageSpec, load

_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?(@\w[\w./-]*)?")


async def generator_spec(settings: Settings) -> StageSpec:
    config: dict[str, Any] = settings.model_dump(
        include={
            "devices",
            "drafts",
            "dtype",
            "engine",
            "int8_drafts",
            "kernels",
            "max_batch_tokens",
        }
    )
    config["folder"] = await _local_folder(settings.generator or settings.model, settings)
    if genie := GenieFolder.find(config["folder"]):
        try:
            config["base"] = await _local_folder(genie.base, settings, weights=False)
        except StartError as error:
            raise StartError(
                f"The model needs its pretrained_model's config.json. {error}"
            ) from None
        config["checkpoint"] = settings.checkpoint_name
    return StageSpec("generate", "seqserve.stages.generate.stage:GenerateStage", config)


async def annotator_spec(settings: Settings) -> StageSpec | None:
    """Its config has the `catalog`, and the `folder` of its model if it needs one."""
    if (kind := annotator_kind(settings.annotator)) is None:
        return None
    factory = f"seqserve.stages.annotate.{kind.stage}"
    if kind is CUSTOM:
        return StageSpec("annotate", factory, {"annotator": settings.annotator})
    catalog = Path(settings.catalog).expanduser().resolve() if settings.catalog else None
    if catalog and not catalog.exists():
        raise StartError(f"Bad setting: the catalog {settings.catalog} does not exist")
    config: dict[str, Any] = {"catalog": catalog and str(catalog)}
    if kind.is_bootleg:
        config = await _bootleg_config(settings, catalog)
    elif "annotator_model" in kind.needs:
        config["folder"] = await _local_folder(settings.annotator_model or "", settings)
    if "bootleg_python" in kind.needs:
        return StageSpec("annotate", factory, config, settings.bootleg_python or "")
    if kind.is_bootleg:
        bert = BootlegFolder(config["folder"]).bert
        config["bert"] = await _local_folder(bert, settings, weights=False)
    return StageSpec("annotate", factory, config)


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
    }


async def _local_folder(name: str, settings: Settings, weights: bool = True) -> str:
    path = Path(name).expanduser()
    if path.is_dir():
        return str(path.resolve())
    if path.exists() or not _HUB_ID.fullmatch(name):
        raise StartError(f"{name} is not a folder")
    config = {"name": name, "weights": weights, "patience": settings.start_timeout}
    spec = StageSpec("download", "seqserve.stages.download:Download", config)
    process, loaded = await load(spec, None)
    await process.end()
    return str(loaded.info)
