"""Fits the trained model's calibration on its held-out answers, and picks a `min_confidence`."""

import math
from typing import Any

import numpy as np

from seqserve.commands.evaluate.command import MIN_CLASS_ROWS, fit_calibration
from seqserve.commands.evaluate.examples import Example
from seqserve.front.planning.calibration import Calibration, Feature

RIGHT_ANSWERS_GIVEN_UP = 0.03  # the share of them that `min_confidence` turns away


def calibrate(
    examples: list[Example], provenance: dict[str, Any], picks_labels: bool
) -> tuple[Calibration, str]:
    """Return the calibration, and a sentence on how it was made. Each example gains its score."""
    answered = [example for example in examples if not example.has_failed]
    right = sum(example.is_right for example in answered)
    if min(right, len(answered) - right) >= MIN_CLASS_ROWS:
        calibration = fit_calibration(answered, provenance)
        note = "`score.is_correct` is calibrated on the held-out rows."
    else:
        feature: Feature = "share" if picks_labels else "sum"
        calibration = Calibration(version=2, **provenance, weights={feature: 1}, bias=0)
        note = (
            f"With {right} right and {len(answered) - right} wrong answers, there were too few to "
            "fit a calibration on. So `score.is_correct` is the model's own probability."
        )
    for example in answered:
        logprobs = [token["logprob"] for token in example.result["tokens"]]
        example.result["score"] = calibration.score(logprobs, example.result.get("probability"))
    return calibration, note


def choose_min_confidence(examples: list[Example]) -> tuple[float, str]:
    """Return the highest threshold that nearly all right answers pass, and what it does."""
    scored = [
        (example.result["score"]["is_correct"], example.is_right)
        for example in examples
        if not example.has_failed
    ]
    of_right = [confidence for confidence, is_right in scored if is_right] or [0.0]
    threshold = math.floor(np.quantile(of_right, RIGHT_ANSWERS_GIVEN_UP) * 1e4) / 1e4
    kept = [is_right for confidence, is_right in scored if confidence >= threshold]
    return threshold, (
        f"With a `fallback`, the `min_confidence` of {threshold} keeps "
        f"{len(kept) / len(scored):.1%} of the held-out rows, "
        f"and {sum(kept) / len(kept):.1%} of those are right."
    )
