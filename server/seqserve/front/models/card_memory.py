"""Estimates what a model will take on a GPU, from its files, before it is loaded."""

import contextlib
import json
from pathlib import Path
from typing import Any

from seqserve.contract.devices import CUDA_CONTEXT_BYTES
from seqserve.settings import Settings

_HALF_TYPES = ("float16", "bfloat16")


def estimate_card_bytes(
    stored_bytes: int, folder: str | None, settings: Settings, card_has_bfloat16: bool
) -> int:
    """Return the bytes of a worker and any standby, each with its weights, cache and context."""
    config: dict[str, Any] = {}
    with contextlib.suppress(OSError, ValueError):  # the load itself will report that
        config = json.loads(Path(folder or "", "config.json").read_bytes())
    is_generator = config.get("is_encoder_decoder")
    is_half = settings.dtype in _HALF_TYPES or (settings.dtype == "auto" and card_has_bfloat16)
    value_bytes = 2 if is_half and is_generator else 4  # an annotator runs in float32
    stored_value_bytes = 2 if config.get("dtype", config.get("torch_dtype")) in _HALF_TYPES else 4
    values = stored_bytes // stored_value_bytes
    if is_generator:
        values += settings.max_batch_tokens * _cache_values_per_token(config)
    workers = 1 if settings.standby is False else 2
    return workers * (values * value_bytes + CUDA_CONTEXT_BYTES)


def _cache_values_per_token(config: dict[str, Any]) -> int:
    """Each decoder layer keeps a key, a value and a query. The first name of each pair is T5's."""
    layers = config.get("num_decoder_layers") or config.get("decoder_layers") or 0
    width = config.get("d_kv", 0) * config.get("num_heads", 0) or config.get("d_model", 0)
    return int(3 * layers * width)
