"""Asks transformers about a model in a process that then ends, and takes its memory along."""

import importlib.metadata
import json
import os
import sys
from collections.abc import Callable
from typing import Any

from seqserve.workers import linux


def ask_aside(function: Callable[[], Any]) -> Any:
    """Its result comes back as JSON. If it fails, none does. It may find no torch."""
    if "torch" in sys.modules:
        return function()
    reading, writing = os.pipe()
    parent = os.getpid()
    if (pid := os.fork()) == 0:
        try:
            linux.die_with(parent)
            _spare_torch()
            with open(writing, "w") as pipe:
                json.dump(function(), pipe)
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        text = pipe.read()
    os.waitpid(pid, 0)
    return json.loads(text)


def _spare_torch() -> None:
    """transformers imports torch if it can, which takes seconds. Only counting GPUs needs it."""
    if importlib.metadata.version("torch").endswith("+cpu"):
        sys.modules["torch"] = None  # type: ignore[assignment]
        os.environ["TRANSFORMERS_VERBOSITY"] = "error"
    else:
        importlib.import_module("torch")
