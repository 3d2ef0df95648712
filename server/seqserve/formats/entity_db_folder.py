"""Where a Bootleg database lies in a folder. The front asks too, without opening it."""

from pathlib import Path


def find_entity_db(folder: Path) -> Path | None:
    """genienlp's `database_dir` has it one level down."""
    places = (folder, folder / "entity_db", folder / "wiki_entity_data")
    return next((place for place in places if (place / "entity_mappings").is_dir()), None)
