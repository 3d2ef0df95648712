"""Logistic regression, cross-validated. A file has hundreds of rows, so the model stays small."""

from typing import NamedTuple

import numpy as np

from seqserve.commands.evaluate.measures import Floats
from seqserve.commands.evaluate.reliability import auroc

FOLDS = 5
RIDGE = 1.0  # on standardised features
# More features are used only if they rank held-out rows better than the first alone, by this much.
CLEAR_GAIN = 0.01


class Fitted(NamedTuple):
    weights: Floats
    bias: float

    def chances(self, features: Floats) -> Floats:
        found: Floats = (1 + np.tanh((features @ self.weights + self.bias) / 2)) / 2
        return found


def fit(features: Floats, right: Floats) -> Fitted:
    """`features` is [rows, features], with the usual best first."""
    first, every = np.arange(features.shape[1]) == 0, np.ones(features.shape[1], bool)
    simple, full = (auroc(_held_out(features * used, right), right) or 0 for used in (first, every))
    simple = max(simple, auroc(features[:, 0], right) or 0)
    return _regress(features * (every if full > simple + CLEAR_GAIN else first), right)


def held_out(features: Floats, right: Floats) -> Floats:
    """Each row's chance, by a whole fit that never saw it."""
    chances = np.zeros(len(right))
    for own in _folds(right):
        chances[own] = fit(features[~own], right[~own]).chances(features[own])
    return chances


def _held_out(features: Floats, right: Floats) -> Floats:
    chances = np.zeros(len(right))
    for own in _folds(right):
        chances[own] = _regress(features[~own], right[~own]).chances(features[own])
    return chances


def _folds(right: Floats) -> list[np.typing.NDArray[np.bool_]]:
    """Each has its share of the right rows."""
    order = np.lexsort((np.random.default_rng(0).random(len(right)), right))
    return [order.argsort() % FOLDS == fold for fold in range(FOLDS)]


def _regress(features: Floats, right: Floats) -> Fitted:
    """By Newton's method."""
    mean, spread = features.mean(axis=0), np.maximum(features.std(axis=0), 1e-6)
    x = np.column_stack([(features - mean) / spread, np.ones(len(right))])
    ridge = np.diag([*[RIDGE] * len(mean), 1e-3])
    weights = np.zeros(x.shape[1])
    for _ in range(30):
        chances = Fitted(weights, 0).chances(x)
        curvature = (x.T * (chances * (1 - chances))) @ x + ridge
        weights += np.linalg.solve(curvature, x.T @ (right - chances) - ridge @ weights)
    plain = weights[:-1] / spread
    return Fitted(plain, float(weights[-1] - plain @ mean))
