"""A short name for a model's weights, which is the same wherever and however they are served."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

BLOCKS, BLOCK_BYTES = 512, 4096  # of each file, evenly spread, so that it is quick at any size


def weights_revision(folders: Iterable[str], checkpoint: str | None = None) -> str:
    digest = hashlib.sha256()
    for folder in map(Path, folders):
        patterns = (checkpoint or "*.safetensors", "*model*.bin")
        for path in next(filter(None, (sorted(folder.glob(one)) for one in patterns)), []):
            size = path.stat().st_size
            with path.open("rb", buffering=0) as file:
                for start in range(0, size, max(BLOCK_BYTES, size // BLOCKS)):
                    file.seek(start)
                    digest.update(file.read(BLOCK_BYTES))
    return digest.hexdigest()[:12]
