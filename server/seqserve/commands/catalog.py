"""Runs `seqserve catalog build`, which writes a catalog's index to a folder."""

import gc
import os
from pathlib import Path

from seqserve.catalog.columns import CatalogColumns
from seqserve.catalog.sources import read_entities
from seqserve.catalog.store import EntityEmbedder, write_index
from seqserve.commands.progress import progress_bar
from seqserve.contract.errors import StartError
from seqserve.contract.messages import THREAD_VARIABLES
from seqserve.workers.cgroup import Cgroup


def build(
    source: Path, folder: Path, columns: str | None, encoding: str | None, link_model: str | None
) -> None:
    """Index the catalog `source` into `folder`, and print how to serve it.

    With a `link_model`, the index also stores each entity's embedding. Raises StartError.
    """
    try:
        CatalogColumns.parse(columns)
    except ValueError as error:
        raise StartError(f"--catalog_columns {error}") from None
    gc.disable()  # it would walk the millions of keys again and again, and there are no cycles
    try:
        entities = read_entities(source, columns, encoding)
        embedder = _load_embedder(link_model) if link_model else None
        with progress_bar(entities, desc="Indexing", unit=" entities", unit_scale=True) as counted:
            count = write_index(counted, folder, embedder)
    except OSError as error:
        raise StartError(f"Cannot write {folder}: {error.strerror}") from None
    serve_flags = f"--catalog {folder}"
    if link_model:
        serve_flags += f" --link_model {link_model}"
    print(f"Indexed {count} entities. Serve them with {serve_flags}")


def _load_embedder(link_model: str) -> EntityEmbedder:
    """Load the model from a folder or the hub, to run in this process on all of its CPUs."""
    from seqserve.stages.annotate.linking.embedder import Embedder
    from seqserve.stages.download import fetch

    os.environ.setdefault(THREAD_VARIABLES[0], str(Cgroup().cpus()))
    folder = Path(link_model).expanduser()
    if not folder.is_dir():
        folder = fetch(link_model)
    embedder = Embedder(folder)
    embedder.start(progress=lambda: None)
    return embedder
