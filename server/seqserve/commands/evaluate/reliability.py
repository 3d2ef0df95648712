"""How well chances of being right agree with what was right."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from seqserve.commands.evaluate.measures import Floats
from seqserve.contract.errors import StartError

BINS = 10


class Bin(NamedTuple):
    chance: float
    right: float
    rows: int


def quality(chances: Floats, logprobs: Floats, right: Floats) -> dict[str, float | None]:
    error = sum(abs(one.chance - one.right) * one.rows for one in bins(chances, right)) / len(right)
    return {
        "ece": error,
        "brier": float(np.mean((chances - right) ** 2)),
        "auroc": auroc(chances, right),
        "logprob_auroc": auroc(logprobs, right),
    }


def describe(found: dict[str, float | None]) -> str:
    text = f"calibration error {found['ece']:.3f}, Brier score {found['brier']:.3f}"
    if found["auroc"] is None:
        return text
    return f"{text}, AUROC {found['auroc']:.3f} (logprob alone: {found['logprob_auroc']:.3f})"


def bins(chances: Floats, right: Floats) -> list[Bin]:
    """Of equal width. Empty ones are left out."""
    places = np.minimum(chances * BINS, BINS - 1).astype(int)
    each = (places == place for place in np.unique(places))
    return [
        Bin(float(chances[own].mean()), float(right[own].mean()), int(own.sum())) for own in each
    ]


def auroc(scores: Floats, right: Floats) -> float | None:
    """The chance that a right answer scores over a wrong one."""
    good, bad = scores[right > 0], np.sort(scores[right == 0])
    if not len(good) or not len(bad):
        return None
    beaten = bad.searchsorted(good, "left") + bad.searchsorted(good, "right")
    return float(beaten.mean() / (2 * len(bad)))


def require_plotting() -> None:
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise StartError("--plot needs matplotlib: pip install matplotlib") from None


def plot(found: list[Bin], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.5, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], "--", color="#888888", label="perfect")
    axes.plot([one.chance for one in found], [one.right for one in found], "o-", label="is_correct")
    for one in found:
        axes.annotate(str(one.rows), one[:2], (5, -10), textcoords="offset points", fontsize=8)
    axes.set(xlabel="is_correct (beside each point, its rows)", ylabel="share that was right")
    axes.legend(frameon=False)
    try:
        figure.savefig(path, dpi=120)
    except (OSError, ValueError) as error:
        raise StartError(f"Cannot write {path}: {error}") from None
