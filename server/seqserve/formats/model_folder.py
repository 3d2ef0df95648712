"""What can be said of a model's folder before anything is loaded."""

import json
from pathlib import Path

from seqserve.contract.errors import StartError

CONFIGS = ("config.json", "adapter_config.json")
# A model's files other than its weights: its configs and its tokenizer.
SMALL_FILES = (".json", ".txt", ".model", ".spm", ".codes", ".tokenizer", ".jinja")


def refuse_decoder_only(config: Path, name: str) -> None:
    try:
        found = json.loads(config.read_bytes())
        kinds = [] if found.get("is_encoder_decoder") else found.get("architectures") or []
    except (OSError, ValueError, AttributeError):
        return  # transformers says what is wrong
    if any(str(kind).endswith(("ForCausalLM", "LMHeadModel")) for kind in kinds):
        raise StartError(f"{name} is not seq2seq: decoder-only models are not served")


def refuse_a_folder_with_no_model(folder: Path) -> None:
    steps = [path for path in folder.glob("checkpoint-*") if path.name[11:].isdecimal()]
    if steps and not any(folder.glob("*config.json")):
        names = [path.name for path in sorted(steps, key=lambda path: int(path.name[11:]))]
        raise StartError(
            f"{folder} is a training run. Name one of its checkpoints: {', '.join(names[-20:])}"
        )
    if not any((folder / name).exists() for name in CONFIGS):
        raise StartError(f"{folder} has no usable model: there is no config.json")


def files_of(paths: list[str]) -> list[tuple[str, int, int, int]]:
    """It differs once any of these files, or of these folders' own, has changed."""
    found = (
        one for path in map(Path, paths) for one in (path.iterdir() if path.is_dir() else [path])
    )
    stats = ((str(path), path.stat()) for path in found if path.is_file())
    return sorted((name, stat.st_size, stat.st_mtime_ns, stat.st_ino) for name, stat in stats)
