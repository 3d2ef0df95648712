"""Reads the config of a LoRA adapter, in a folder as PEFT saves it.

PEFT has many variants of LoRA. To be safe against new ones, any option that is switched on is
refused unless it is known to be supported.
"""

import json
import math
import re
from pathlib import Path
from typing import Any

from seqserve.contract.errors import StartError
from seqserve.formats.model_kind import added_tokens

MERGE_FIRST = "Merge it with PEFT's merge_and_unload, and serve the saved model with its tokenizer"
_CONFIG = "adapter_config.json"
# Each of these either does not change what a trained adapter computes, or is read below.
_SUPPORTED_KEYS = """alpha_pattern auto_mapping base_model_name_or_path ensure_weight_tying
eva_config exclude_modules fan_in_fan_out inference_mode init_lora_weights layers_pattern
layers_to_transform lora_alpha lora_dropout megatron_core peft_type peft_version qalora_group_size r
rank_pattern revision runtime_config target_modules task_type use_rslora""".split()
# Any other value of init_lora_weights also changes the base model's weights.
_SUPPORTED_INITIALIZATIONS = (True, False, None, "gaussian", "eva", "orthogonal")
_DEFAULT_ALPHA = 8  # as in PEFT


class AdapterFolder:
    """An adapter's folder. Raises StartError if its config is unreadable or is not plain LoRA."""

    def __init__(self, path: str | Path, name: str | None = None) -> None:
        self.path = Path(path)
        self.name = name or str(path)
        try:
            self._config: dict[str, Any] = json.loads((self.path / _CONFIG).read_bytes())
        except (OSError, ValueError) as error:
            raise self.refusal(f"has no readable {_CONFIG}: {error}") from None
        peft_type = self._config.get("peft_type")
        if peft_type != "LORA":
            raise self.refusal(f"is of the type {peft_type}, and only LORA is supported")
        for key, value in self._config.items():
            if not _is_supported(key, value):
                raise self.refusal(f"sets {key}, which is not supported. {MERGE_FIRST}")

    @staticmethod
    def is_adapter(path: str | Path) -> bool:
        """Return whether the folder holds an adapter.

        The configs alone do not tell: a merged model may keep its adapter's config, and an adapter
        may keep its base's.
        """
        folder = Path(path)
        if not (folder / _CONFIG).is_file():
            return False
        return any(folder.glob("adapter_model.*")) or not _has_whole_model(folder)

    @property
    def base(self) -> str:
        """The base model, as a folder or as a hub id with any revision. It is "" if unknown."""
        if _has_whole_model(self.path):
            return str(self.path)
        base: str = self._config.get("base_model_name_or_path") or ""
        revision = self._config.get("revision")
        return f"{base}@{revision}" if base and revision else base

    def scale(self, module: str, rank: int) -> float:
        """Return the factor by which this module's low-rank product is multiplied."""
        alpha = self._config.get("lora_alpha", _DEFAULT_ALPHA)
        for pattern, pattern_alpha in (self._config.get("alpha_pattern") or {}).items():
            if re.fullmatch(rf"(.*\.)?({pattern})", module):
                alpha = pattern_alpha
                break
        divisor = math.sqrt(rank) if self._config.get("use_rslora") else rank
        return float(alpha / divisor)

    def refuse_added_tokens(self, base_folder: Path) -> None:
        """Raise StartError if the adapter was trained with tokens that its base does not have."""
        if tokens := added_tokens(self.path, base_folder):
            raise self.refusal(f"adds tokens to its base, such as {tokens[0]!r}. {MERGE_FIRST}")

    def refusal(self, problem: str) -> StartError:
        """Return an error whose message is the adapter's name and then `problem`."""
        return StartError(f"The adapter {self.name} {problem}")


def _is_supported(key: str, value: Any) -> bool:
    if key == "init_lora_weights":
        return value in _SUPPORTED_INITIALIZATIONS
    is_off = not value or value == "none"
    return is_off or key in _SUPPORTED_KEYS


def _has_whole_model(folder: Path) -> bool:
    has_weights = any(folder.glob("model*.safetensors")) or any(folder.glob("pytorch_model*.bin"))
    return has_weights and (folder / "config.json").exists()
