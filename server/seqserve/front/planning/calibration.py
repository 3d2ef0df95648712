"""Computes `score.is_correct`, the probability that an answer is right.

The score is a logistic regression on a few features of the answer's token log probabilities.
`seqserve calibrate` fits it and saves it as JSON, together with the weights' revision, the
settings and the parameters that it was fitted with.
"""

import logging
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, PrivateAttr, ValidationError

from seqserve.contract.errors import StartError
from seqserve.contract.parameters import CONSTRAINTS, Decoding
from seqserve.contract.wire import fingerprint
from seqserve.formats.revision import WeightFiles

log = logging.getLogger(__name__)

Feature = Literal["sum", "mean", "minimum", "second_lowest", "length", "share"]

# These two keep a probability away from 0 and 1, where its log odds are infinite.
_EPSILON = 1e-6
_MIN_LOGPROB = -50
_FINGERPRINT_CHARS = 16
_IRRELEVANT_DECODING = ("seed", "top_n_tokens", "num_return_sequences", "max_new_tokens")
_RELEVANT_OPTIONS = ("adapter", "answer_prefix", "split", "target_language")


def answer_features(
    logprobs: list[float], choice_probability: float | None
) -> dict[Feature, float]:
    """Return the regression's inputs for one answer. Those that are probabilities are log odds.

    `choice_probability` is the answer's share among the request's `choices`, if it had any.
    """
    lowest, second_lowest, *_ = [*sorted(logprobs), 0.0, 0.0]  # It may have under two tokens.
    features: dict[Feature, float] = {
        "sum": _log_odds(sum(logprobs)),
        "mean": _log_odds(sum(logprobs) / max(1, len(logprobs))),
        "minimum": _log_odds(lowest),
        "second_lowest": _log_odds(second_lowest),
        "length": math.log1p(len(logprobs)),
    }
    if choice_probability is not None:
        features["share"] = _log_odds(math.log(max(choice_probability, _EPSILON)))
    return features


def relevant_parameters(passes: list[Decoding], options: dict[str, Any]) -> dict[str, Any]:
    """Return those of a request's parameters that would make a calibration wrong if changed."""
    parameters: dict[str, Any] = {}
    if not options["choices"]:  # Choices are scored, and not decoded.
        for name, value in asdict(passes[0]).items():
            if name not in _IRRELEVANT_DECODING:
                parameters[name] = value
    for name in _RELEVANT_OPTIONS:
        parameters[name] = options[name]
    if parameters["split"] == "auto":
        parameters["split"] = "off"
    for name in CONSTRAINTS:
        constraint = options[name]
        parameters[name] = constraint and fingerprint(constraint)[:_FINGERPRINT_CHARS]
    return parameters


class Calibration(BaseModel):
    """A fitted regression. The fields are the keys of its JSON file."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    version: Literal[1, 2]  # In version 1, `revision` is the sampled revision.
    model: str
    revision: str  # of the model's weights
    settings: dict[str, Any]
    parameters: dict[str, Any]
    weights: dict[Feature, float]
    bias: float
    held_out: dict[str, float | None] = {}  # its quality in cross-validation, for a person to read
    _warned_names: set[str] = PrivateAttr(default_factory=set)

    @classmethod
    def load(cls, path: str, weights: WeightFiles, settings: dict[str, Any]) -> "Calibration":
        """Read a calibration's file, and warn of any setting that it was not fitted with.

        Raises StartError if the file cannot be read, or was fitted for other weights.
        """
        try:
            text = Path(path).expanduser().read_bytes().decode("utf-8-sig")
            calibration = cls.model_validate_json(text)
        except OSError as error:
            raise StartError(f"Cannot read the calibration {path}: {error.strerror}") from None
        except (ValidationError, UnicodeDecodeError):
            raise StartError(
                f"{path} is not JSON of version 1 or 2 from `seqserve calibrate`"
            ) from None
        revision = weights.sampled_revision if calibration.version == 1 else weights.revision
        if calibration.revision != revision:
            raise StartError(
                f"{path} was fitted for other weights, those of {calibration.model}. "
                "Run `seqserve calibrate` again"
            )
        calibration._warn_of_differences(calibration.settings, settings)
        return calibration

    def warn_if_parameters_differ(self, passes: list[Decoding], options: dict[str, Any]) -> None:
        """Log a warning for each of a request's parameters that this was not fitted with."""
        self._warn_of_differences(self.parameters, relevant_parameters(passes, options))

    def score(self, logprobs: list[float], choice_probability: float | None) -> dict[str, float]:
        """Return a prediction's `score`, which is empty if the answer lacks a needed feature."""
        features = answer_features(logprobs, choice_probability)
        if not self.weights.keys() <= features.keys():
            return {}
        logit = self.bias + sum(weight * features[name] for name, weight in self.weights.items())
        return {"is_correct": (1 + math.tanh(logit / 2)) / 2}  # a sigmoid that cannot overflow

    def _warn_of_differences(self, fitted: dict[str, Any], current: dict[str, Any]) -> None:
        """Warn of each name whose value has changed, but only once for a name."""
        for name in sorted((fitted.keys() & current.keys()) - self._warned_names):
            if fitted[name] != current[name]:
                self._warned_names.add(name)
                log.warning(
                    "The calibration was fitted with another %s, so is_correct may be off.", name
                )


def _log_odds(logprob: float) -> float:
    """Return log(p / (1 - p)) from log(p)."""
    logprob = min(logprob, -_EPSILON)
    return max(logprob, _MIN_LOGPROB) - math.log(-math.expm1(logprob))
