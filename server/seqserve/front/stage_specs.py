"""From settings to what each stage is to load. Downloads whatever is named by a hub id."""

import re
from pathlib import Path
from typing import Any

from seqserve.contract.start_error import StartError
from seqserve.formats.bootleg_folder import BootlegFolder
from seqserve.formats.entity_db_folder import find_entity_db
from seqserve.formats.genie_folder import GenieFolder
from seqserve.settings import Settings
from seqserve.workers.launcher import StageSpec, load

_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?")


async def generator_spec(settings: Settings) -> StageSpec:
    config: dict[str, Any] = settings.model_dump(
        include={"devices", "drafts", "dtype", "engine", "max_batch_tokens"}
    )
    config["folder"] = await local_folder(settings.generator or settings.model)
    if genie := GenieFolder.find(config["folder"]):
        try:
            config["base"] = await local_folder(genie.base, weights=False)
        except StartError as error:
            raise StartError(
                f"The model needs its pretrained_model's config.json. {error}"
            ) from None
        config["checkpoint"] = settings.checkpoint_name
    return StageSpec("generate", "seqserve.stages.generate.stage:GenerateStage", config)


async def annotator_spec(settings: Settings) -> StageSpec | None:
    kind = settings.annotator
    if kind == "none":
        return None
    if ":" in kind:
        return StageSpec(
            "annotate", "seqserve.stages.annotate.stage:CustomStage", {"annotator": kind}
        )
    catalog = Path(settings.catalog).expanduser().resolve() if settings.catalog else None
    if catalog and not catalog.exists():
        raise StartError(f"Bad setting: the catalog {settings.catalog} does not exist")
    config: dict[str, Any] = {"catalog": catalog and str(catalog)}
    if kind == "catalog":
        return StageSpec("annotate", "seqserve.stages.annotate.linking:CatalogStage", config)
    if settings.genie and kind != "ner" and not Path(settings.annotator_model or "").is_dir():
        raise StartError(
            f"There is no Bootleg model at {settings.annotator_model}. "
            "To link against the same database without one, set annotator to catalog"
        )
    config["folder"] = await local_folder(settings.annotator_model or "")
    if kind == "ner":
        return StageSpec("annotate", "seqserve.stages.annotate.ner:NerStage", config)
    folder = BootlegFolder(config["folder"])
    database = find_entity_db(catalog or folder.path)
    if database is None:
        raise StartError(f"Bad setting: annotator {kind} needs an entity_db folder as its catalog")
    config |= {"catalog": str(database), "embeddings": settings.bootleg_embeddings}
    if genie := settings.genie:
        config["readings"] = genie.max_qids
    if kind == "bootleg":
        config["bert"] = await local_folder(folder.bert, weights=False)
        return StageSpec("annotate", "seqserve.stages.annotate.bootleg.stage:BootlegStage", config)
    python = settings.bootleg_python or ""
    return StageSpec(
        "annotate", "seqserve.stages.annotate.bootleg.package:PackageStage", config, python
    )


async def local_folder(name: str, weights: bool = True) -> str:
    path = Path(name).expanduser()
    if path.is_dir():
        return str(path.resolve())
    if path.exists() or not _HUB_ID.fullmatch(name):
        raise StartError(f"{name} is not a folder")
    config = {"name": name, "weights": weights}
    process, loaded = await load(
        StageSpec("download", "seqserve.stages.download:Download", config), None
    )
    await process.end()
    return str(loaded.info["folder"])
