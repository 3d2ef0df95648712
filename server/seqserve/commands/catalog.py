"""`seqserve catalog build`."""

import gc
import os
from pathlib import Path

from seqserve.catalog.columns import Columns
from seqserve.catalog.sources import read_entities
from seqserve.catalog.store import Embedder, write_index
from seqserve.commands.progress import progress
from seqserve.contract.errors import StartError
from seqserve.contract.messages import THREAD_VARIABLES
from seqserve.workers.cgroup import Cgroup


def build(
    source: Path, folder: Path, columns: str | None, encoding: str | None, link_model: str | None
) -> None:
    try:
        Columns.parse(columns)
    except ValueError as error:
        raise StartError(f"--catalog_columns {error}") from None
    gc.disable()  # it would walk the millions of keys again and again, and there are no cycles
    try:
        entities = read_entities(source, columns, encoding)
        embedder = _embedder(link_model) if link_model else None
        with progress(entities, desc="Indexing", unit=" entities", unit_scale=True) as bar:
            count = write_index(bar, folder, embedder)
    except OSError as error:
        raise StartError(f"Cannot write {folder}: {error.strerror}") from None
    flag = f" --link_model {link_model}" if link_model else ""
    print(f"Indexed {count} entities. Serve them with --catalog {folder}{flag}")


def _embedder(name: str) -> Embedder:
    from seqserve.stages.annotate.linking.embedder import Embedder
    from seqserve.stages.download import fetch

    os.environ.setdefault(THREAD_VARIABLES[0], str(Cgroup().cpus()))
    folder = Path(name).expanduser()
    embedder = Embedder(folder if folder.is_dir() else fetch(name))
    embedder.start(lambda: None)
    return embedder
