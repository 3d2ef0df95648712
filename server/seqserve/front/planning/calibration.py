"""`score.is_correct`: a logistic model on an output's log probabilities, and its file."""

import logging
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, PrivateAttr, ValidationError

from seqserve.contract.errors import StartError
from seqserve.contract.parameters import CONSTRAINTS, Decoding, Handling
from seqserve.contract.wire import fingerprint
from seqserve.formats.revision import WeightFiles

log = logging.getLogger(__name__)

Feature = Literal["sum", "mean", "minimum", "second_lowest", "length", "share"]
_SURE = 1e-6
_BESIDE_THE_POINT = ("seed", "top_n_tokens", "num_return_sequences", "max_new_tokens")


def features(logprobs: list[float], share: float | None) -> dict[Feature, float]:
    """Probabilities are log odds. `share` is a choice's probability among the choices."""
    lowest, second, *_ = [*sorted(logprobs), 0.0, 0.0]
    found: dict[Feature, float] = {
        "sum": _log_odds(sum(logprobs)),
        "mean": _log_odds(sum(logprobs) / max(1, len(logprobs))),
        "minimum": _log_odds(lowest),
        "second_lowest": _log_odds(second),
        "length": math.log1p(len(logprobs)),
    }
    return found if share is None else found | {"share": _log_odds(math.log(max(share, _SURE)))}


def circumstances(passes: list[Decoding], handling: Handling) -> dict[str, Any]:
    """What a request may change that would make a calibration wrong."""
    found = {n: v for n, v in asdict(passes[0]).items() if n not in _BESIDE_THE_POINT}
    names = ("adapter", "answer_prefix", "split", "target_language")
    found = ({} if handling.choices else found) | {name: getattr(handling, name) for name in names}
    found["split"] = "off" if found["split"] == "auto" else found["split"]
    given = {kind: getattr(handling, kind) for kind in CONSTRAINTS}
    return found | {kind: value and fingerprint(value)[:16] for kind, value in given.items()}


class Calibration(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    version: Literal[1, 2]  # 1 has the sampled revision
    model: str
    revision: str  # of its weights
    settings: dict[str, Any]
    parameters: dict[str, Any]
    weights: dict[Feature, float]
    bias: float
    held_out: dict[str, float | None] = {}
    _warned: set[str] = PrivateAttr(default_factory=set)

    @classmethod
    def load(cls, path: str, weights: WeightFiles, settings: dict[str, Any]) -> "Calibration":
        try:
            found = cls.model_validate_json(
                Path(path).expanduser().read_bytes().decode("utf-8-sig")
            )
        except OSError as error:
            raise StartError(f"Cannot read the calibration {path}: {error.strerror}") from None
        except (ValidationError, UnicodeDecodeError):
            raise StartError(
                f"{path} is not JSON of version 1 or 2 from `seqserve calibrate`"
            ) from None
        if found.revision != (weights.sampled_revision if found.version == 1 else weights.revision):
            raise StartError(
                f"{path} was fitted for other weights, those of {found.model}. "
                "Run `seqserve calibrate` again"
            )
        found._warn(found.settings, settings)
        return found

    def check(self, passes: list[Decoding], handling: Handling) -> None:
        self._warn(self.parameters, circumstances(passes, handling))

    def score(self, logprobs: list[float], share: float | None) -> dict[str, float]:
        found = features(logprobs, share)
        if not self.weights.keys() <= found.keys():
            return {}
        odds = self.bias + sum(weight * found[name] for name, weight in self.weights.items())
        return {"is_correct": (1 + math.tanh(odds / 2)) / 2}

    def _warn(self, fitted: dict[str, Any], now: dict[str, Any]) -> None:
        """Once for each name."""
        for name in sorted((fitted.keys() & now.keys()) - self._warned):
            if fitted[name] != now[name]:
                self._warned.add(name)
                log.warning(
                    "The calibration was fitted with another %s, so is_correct may be off.", name
                )


def _log_odds(logprob: float) -> float:
    logprob = min(logprob, -_SURE)
    return max(logprob, -50) - math.log(-math.expm1(logprob))
