"""Finds a Bootleg entity database in a folder. The front uses this too, and never opens it."""

from pathlib import Path


def find_entity_db(folder: Path) -> Path | None:
    """Return the folder that has `entity_mappings`, if there is one.

    It is `folder` itself, or one level down, as in genienlp's `database_dir`.
    """
    for candidate in (folder, folder / "entity_db", folder / "wiki_entity_data"):
        if (candidate / "entity_mappings").is_dir():
            return candidate
    return None
