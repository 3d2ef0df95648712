"""Asks transformers about a model in a process that then ends, and takes its memory along.

Importing transformers takes seconds, so the answer is kept in the user's cache.
"""

import contextlib
import hashlib
import importlib.metadata
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from seqserve.contract.errors import one_line
from seqserve.formats.model_folder import SMALL_FILES
from seqserve.formats.user_cache import read_note, write_note
from seqserve.workers import linux

ON_TORCH = "The model was loaded through torch, which takes more memory. Without it: {}"
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
_LIBRARIES = ("transformers", "tokenizers", "sentencepiece")
_DESCRIBERS = """annotate/tagger_source.py generate/describe.py generate/tokenizer_export.py
pretrained_tokenizer.py""".split()


def described(stage: str, folders: list[str], describe: Callable[[], Any]) -> Any:
    """What `describe` says of the folders' small files, through JSON. Raises ValueError."""
    if _may_have_gpu():  # it also counts the GPUs, which can change
        return json.loads(_run_in_subprocess(describe))
    key = _key(stage, folders)
    with contextlib.suppress(ValueError):
        return json.loads(read_note("descriptions", key) or "")
    text = _run_in_subprocess(describe)
    if _key(stage, folders) == key:
        write_note("descriptions", key, text)
    return json.loads(text)


def _may_have_gpu() -> bool:
    is_cpu_build = importlib.metadata.version("torch").endswith("+cpu")
    return not is_cpu_build and any(map(os.path.exists, _GPU_DRIVERS))


def _key(stage: str, folders: list[str]) -> bytes:
    """By content, so that checkpoints of one base share a note."""
    files = [Path(__file__).parent / name for name in _DESCRIBERS]
    for folder in folders:
        own = (path for path in Path(folder).iterdir() if path.name.endswith(SMALL_FILES))
        files += sorted(path for path in own if path.is_file())
    digests = [(path.name, hashlib.sha256(path.read_bytes()).hexdigest()) for path in files]
    return repr((stage, [importlib.metadata.version(n) for n in _LIBRARIES], digests)).encode()


def _run_in_subprocess(function: Callable[[], Any]) -> str:
    """Returns its result's JSON. It may find no torch."""
    if "torch" in sys.modules:
        return json.dumps(function())
    reading, writing = os.pipe()
    parent = os.getpid()
    if (pid := os.fork()) == 0:
        code = 1
        try:
            linux.die_with(parent)
            with open(writing, "w", errors="replace") as pipe:
                try:
                    _spare_torch()
                    text, code = json.dumps(function()), 0
                except Exception as error:
                    text = one_line(error)
                pipe.write(text)
        finally:
            os._exit(code)
    os.close(writing)
    with open(reading) as pipe:
        text = pipe.read()
    if os.waitpid(pid, 0)[1]:
        raise ValueError(text[:500] or "the process that read its config was killed")
    return text


def _spare_torch() -> None:
    """transformers imports torch if it can, which takes seconds. Only counting GPUs needs it."""
    if not _may_have_gpu():
        sys.modules["torch"] = None  # type: ignore[assignment]
        os.environ["TRANSFORMERS_VERBOSITY"] = "error"
    else:
        importlib.import_module("torch")
