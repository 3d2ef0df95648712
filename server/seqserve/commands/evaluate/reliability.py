"""Measures and plots how well predicted probabilities of being right agree with what was right.

The arrays here have one element for each row, and `is_right` holds 0 or 1.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from seqserve.commands.evaluate.measures import Floats
from seqserve.contract.errors import StartError

BIN_COUNT = 10


class _ReliabilityBin(NamedTuple):
    """The rows whose probabilities fall in one range."""

    mean_probability: float
    accuracy: float
    rows: int


def quality(probabilities: Floats, logprobs: Floats, is_right: Floats) -> dict[str, float | None]:
    """Return the expected calibration error, the Brier score and the AUROC of the probabilities.

    For comparison, it also has the AUROC of the answers' plain log probabilities.
    """
    bins = _bins(probabilities, is_right)
    total_error = sum(abs(probability - accuracy) * rows for probability, accuracy, rows in bins)
    return {
        "ece": total_error / len(is_right),
        "brier": float(np.mean((probabilities - is_right) ** 2)),
        "auroc": auroc(probabilities, is_right),
        "logprob_auroc": auroc(logprobs, is_right),
    }


def describe(scores: dict[str, float | None]) -> str:
    """Return the result of `quality` in words."""
    text = f"calibration error {scores['ece']:.3f}, Brier score {scores['brier']:.3f}"
    if scores["auroc"] is None:
        return text
    return f"{text}, AUROC {scores['auroc']:.3f} (logprob alone: {scores['logprob_auroc']:.3f})"


def auroc(scores: Floats, is_right: Floats) -> float | None:
    """Return the probability that a right answer scores above a wrong one. A tie counts as half.

    Returns None if the answers are all right or all wrong.
    """
    right_scores = scores[is_right > 0]
    wrong_scores = np.sort(scores[is_right == 0])
    if not len(right_scores) or not len(wrong_scores):
        return None
    wrong_below = wrong_scores.searchsorted(right_scores, "left")
    wrong_below_or_tied = wrong_scores.searchsorted(right_scores, "right")
    return float((wrong_below + wrong_below_or_tied).mean() / (2 * len(wrong_scores)))


def require_matplotlib() -> None:
    """Raise StartError if `plot` could not run."""
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise StartError("--plot needs matplotlib: pip install matplotlib") from None


def plot(probabilities: Floats, is_right: Floats, path: Path) -> None:
    """Save a reliability diagram, in the format that the path's suffix names. Raises StartError."""
    from matplotlib.figure import Figure

    bins = _bins(probabilities, is_right)
    mean_probabilities, accuracies, _ = zip(*bins, strict=True)
    figure = Figure(figsize=(4.5, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], "--", color="#888888", label="perfect")
    axes.plot(mean_probabilities, accuracies, "o-", label="is_correct")
    for probability, accuracy, rows in bins:
        point = (probability, accuracy)
        axes.annotate(str(rows), point, xytext=(5, -10), textcoords="offset points", fontsize=8)
    axes.set(xlabel="is_correct (beside each point, its rows)", ylabel="share that was right")
    axes.legend(frameon=False)
    try:
        figure.savefig(path, dpi=120)
    except (OSError, ValueError) as error:
        raise StartError(f"Cannot write {path}: {error}") from None


def _bins(probabilities: Floats, is_right: Floats) -> list[_ReliabilityBin]:
    """Group the rows into bins of equal width, and return those that are not empty."""
    bin_of_row = np.minimum(probabilities * BIN_COUNT, BIN_COUNT - 1).astype(int)
    bins = []
    for index in np.unique(bin_of_row):
        in_bin = bin_of_row == index
        bins.append(
            _ReliabilityBin(
                mean_probability=float(probabilities[in_bin].mean()),
                accuracy=float(is_right[in_bin].mean()),
                rows=int(in_bin.sum()),
            )
        )
    return bins
