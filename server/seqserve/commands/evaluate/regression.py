"""Fits a logistic regression of whether an answer is right, and cross-validates it.

A labelled file has only hundreds of rows, so the model is kept small: it uses one feature unless
all of them together are clearly better. Here `features` is always [rows, features], with the one
that is usually the best first, and `is_right` is [rows] of 0 or 1.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from seqserve.commands.evaluate.measures import Floats
from seqserve.commands.evaluate.reliability import auroc

FOLDS = 5
MIN_AUROC_GAIN = 0.01  # on held-out rows, for all the features to be used and not only the first
NEWTON_STEPS = 30
WEIGHT_PENALTY = 1.0  # of ridge regression, on standardised features
BIAS_PENALTY = 1e-3
_MIN_DEVIATION = 1e-6  # A constant feature is divided by this, and not by 0.


class LogisticModel(NamedTuple):
    """The coefficients of a logistic regression."""

    weights: Floats
    bias: float

    def probabilities(self, features: Floats) -> Floats:
        """Return the probability that each row is right."""
        logits = features @ self.weights + self.bias
        probabilities: Floats = (1 + np.tanh(logits / 2)) / 2  # a sigmoid that cannot overflow
        return probabilities


def fit(features: Floats, is_right: Floats) -> LogisticModel:
    """Return a model of the first feature or of all. An unused feature has a weight of 0."""
    first_feature_only = np.zeros_like(features)
    first_feature_only[:, 0] = features[:, 0]

    def held_out_auroc(candidate_features: Floats) -> float:
        return auroc(cross_validate(candidate_features, is_right, _fit_ridge), is_right) or 0

    first_auroc = max(held_out_auroc(first_feature_only), auroc(features[:, 0], is_right) or 0)
    if held_out_auroc(features) > first_auroc + MIN_AUROC_GAIN:
        return _fit_ridge(features, is_right)
    return _fit_ridge(first_feature_only, is_right)


def cross_validate(
    features: Floats, is_right: Floats, train: Callable[[Floats, Floats], LogisticModel] = fit
) -> Floats:
    """Return each row's probability of being right, by a model that `train` fitted without it."""
    # Shuffle, sort by label and deal the rows out, so that each fold has its share of right ones.
    order = np.lexsort((np.random.default_rng(0).random(len(is_right)), is_right))
    fold_of_row = order.argsort() % FOLDS
    probabilities = np.zeros(len(is_right))
    for fold in range(FOLDS):
        held_out = fold_of_row == fold
        model = train(features[~held_out], is_right[~held_out])
        probabilities[held_out] = model.probabilities(features[held_out])
    return probabilities


def _fit_ridge(features: Floats, is_right: Floats) -> LogisticModel:
    """Fit a logistic regression with a ridge penalty, by Newton's method."""
    means = features.mean(axis=0)
    deviations = np.maximum(features.std(axis=0), _MIN_DEVIATION)
    # [rows, features + 1]. The last column is for the bias.
    design = np.column_stack([(features - means) / deviations, np.ones(len(is_right))])
    penalty = np.diag([WEIGHT_PENALTY] * len(means) + [BIAS_PENALTY])
    coefficients = np.zeros(design.shape[1])
    for _ in range(NEWTON_STEPS):
        probabilities = LogisticModel(coefficients, bias=0).probabilities(design)
        gradient = design.T @ (is_right - probabilities) - penalty @ coefficients
        hessian = (design.T * (probabilities * (1 - probabilities))) @ design + penalty
        coefficients += np.linalg.solve(hessian, gradient)
    # Undo the standardisation, so that the model takes features as they come.
    weights = coefficients[:-1] / deviations
    return LogisticModel(weights, bias=float(coefficients[-1] - weights @ means))
