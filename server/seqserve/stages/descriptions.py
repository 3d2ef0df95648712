"""Asks transformers about a model without importing it into the worker.

Importing transformers takes seconds and much memory. So the question is asked in a fork, whose
memory goes when it ends, and the answer is kept in the user's cache for the next start.
"""

import contextlib
import hashlib
import importlib.metadata
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from seqserve.contract.errors import one_line
from seqserve.formats.model_folder import SMALL_FILES
from seqserve.formats.user_cache import read_cached, write_cached
from seqserve.workers import linux

# What a stage reports if it must import torch after all. The reason goes in the braces.
TORCH_FALLBACK_MESSAGE = (
    "The model was loaded through torch, which takes more memory. Without it: {}"
)
_GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # NVIDIA's, AMD's and WSL's
_MAX_ERROR_CHARS = 500

# A description depends on these libraries and on this code of ours, so both are in its cache key.
_LIBRARIES = ("transformers", "tokenizers", "sentencepiece")
_SOURCE_FILES = (
    "annotate/tagger_source.py",
    "generate/describe.py",
    "generate/tokenizer_export.py",
    "pretrained_tokenizer.py",
)


def describe_with_cache(stage: str, folders: list[str], describe: Callable[[], Any]) -> Any:
    """Return the result of `describe()`, after a round trip through JSON.

    The result must depend only on the configs and tokenizer files in `folders`. `describe` may be
    unable to import torch. Raises ValueError if it fails in the fork.
    """
    if _may_have_gpu():  # the description then also counts the GPUs, which can change
        return json.loads(_call_in_fork(describe))

    key = _cache_key(stage, folders)
    if cached := read_cached("descriptions", key):
        with contextlib.suppress(ValueError):  # a damaged entry is made again
            return json.loads(cached)
    description = _call_in_fork(describe)
    if _cache_key(stage, folders) == key:  # the files did not change meanwhile
        write_cached("descriptions", key, description)
    return json.loads(description)


def _may_have_gpu() -> bool:
    is_cpu_build = importlib.metadata.version("torch").endswith("+cpu")
    return not is_cpu_build and any(map(os.path.exists, _GPU_DEVICE_FILES))


def _cache_key(stage: str, folders: list[str]) -> bytes:
    """Return a key made from the files' content, so that checkpoints of one base share an entry."""
    files = [Path(__file__).parent / name for name in _SOURCE_FILES]
    for folder in folders:
        entries = sorted(Path(folder).iterdir())
        files += [path for path in entries if path.name.endswith(SMALL_FILES) and path.is_file()]
    digests = [(path.name, hashlib.sha256(path.read_bytes()).hexdigest()) for path in files]
    versions = [importlib.metadata.version(library) for library in _LIBRARIES]
    return repr((stage, versions, digests)).encode()


def _call_in_fork(function: Callable[[], Any]) -> str:
    """Return the function's result as JSON. Raises ValueError if the fork fails."""
    if "torch" in sys.modules:  # there is no memory left to save
        return json.dumps(function())

    read_fd, write_fd = os.pipe()
    parent_pid = os.getpid()
    pid = os.fork()
    if pid == 0:
        _run_fork(function, write_fd, parent_pid)
    os.close(write_fd)
    with open(read_fd) as pipe:
        output = pipe.read()
    _, status = os.waitpid(pid, 0)
    if status != 0:
        raise ValueError(output[:_MAX_ERROR_CHARS] or "the process that read its config was killed")
    return output


def _run_fork(function: Callable[[], Any], write_fd: int, parent_pid: int) -> NoReturn:
    """Write the result's JSON and exit with 0, or write the error's message and exit with 1."""
    exit_code = 1
    try:
        linux.die_with(parent_pid)
        with open(write_fd, "w", errors="replace") as pipe:
            try:
                _import_or_hide_torch()
                output = json.dumps(function())
                exit_code = 0
            except Exception as error:
                output = one_line(error)
            pipe.write(output)
    finally:
        os._exit(exit_code)


def _import_or_hide_torch() -> None:
    """Hide torch unless it is needed to count GPUs. transformers would spend seconds on it."""
    if _may_have_gpu():
        importlib.import_module("torch")
    else:
        sys.modules["torch"] = None  # type: ignore[assignment]
        os.environ["TRANSFORMERS_VERBOSITY"] = "error"  # or it warns that torch is missing
