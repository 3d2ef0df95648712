"""A LoRA adapter's folder, as PEFT saves it."""

import json
import math
import re
from pathlib import Path
from typing import Any

from seqserve.contract.errors import StartError

CONFIG = "adapter_config.json"
# These do not change what a trained adapter computes, or are read below.
_HARMLESS = """alpha_pattern auto_mapping base_model_name_or_path ensure_weight_tying eva_config
exclude_modules fan_in_fan_out inference_mode init_lora_weights layers_pattern layers_to_transform
lora_alpha lora_dropout megatron_core peft_type peft_version qalora_group_size r rank_pattern
revision runtime_config target_modules task_type use_rslora""".split()
# The others change the base's weights too.
_PLAIN_STARTS = (True, False, None, "gaussian", "eva", "orthogonal")


class AdapterFolder:
    def __init__(self, path: str | Path, name: str | None = None) -> None:
        self.path = Path(path)
        self.name = name or str(path)
        try:
            self._config: dict[str, Any] = json.loads((self.path / CONFIG).read_bytes())
        except (OSError, ValueError) as error:
            raise self.refusal(f"has no readable {CONFIG}: {error}") from None
        if (kind := self._config.get("peft_type")) != "LORA":
            raise self.refusal(f"is of the type {kind}, and only LORA is supported")
        for key, value in self._config.items():
            is_on = key not in _HARMLESS and value and value != "none"
            if is_on or (key == "init_lora_weights" and value not in _PLAIN_STARTS):
                raise self.refusal(f"sets {key}, which is not supported. Merge it with PEFT first")

    @staticmethod
    def is_one(path: str | Path) -> bool:
        """A merged model may keep its adapter's config, and an adapter its base's."""
        has_weights = any(Path(path).glob("adapter_model.*"))
        return Path(path, CONFIG).is_file() and (has_weights or not _has_model(Path(path)))

    @property
    def base(self) -> str:
        """A folder, or a hub id with its revision."""
        if _has_model(self.path):
            return str(self.path)
        base, revision = self._config.get("base_model_name_or_path"), self._config.get("revision")
        return f"{base}@{revision}" if base and revision else base or ""

    def scale(self, module: str, rank: int) -> float:
        patterns = self._config.get("alpha_pattern") or {}
        own = (alpha for key, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({key})", module))
        alpha = next(own, self._config.get("lora_alpha", 8))
        return float(alpha / (math.sqrt(rank) if self._config.get("use_rslora") else rank))

    def refusal(self, problem: str) -> StartError:
        return StartError(f"The adapter {self.name} {problem}")


def _has_model(folder: Path) -> bool:
    weights = [*folder.glob("model*.safetensors"), *folder.glob("pytorch_model*.bin")]
    return bool(weights) and (folder / "config.json").exists()
