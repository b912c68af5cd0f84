"""Trains the ranker with scikit-learn: the mean logit of a logistic regression and a few small perceptrons.

The examples' last feature is the ad set's actual level in the labelled period. It absorbs the drift of the overall
click rate, which the other features would otherwise be fitted to. When scoring, its forecast takes its place.
"""

import warnings
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from ....core.arrays import FloatArray
from .examples import Examples
from .model import RankerNetwork, compute_calibration_inputs

_PERCEPTRON_COUNT, _UNIT_COUNT = 3, 10
_ITERATIONS, _REFIT_ITERATIONS = 50, 12
_PENALTY, _FULL_PENALTY_POSITIVE_COUNT = 80, 8000
_LINEAR_PENALTY = 10
_MIN_SCALE = 0.05


class RankerTrainer:
    """Fits an ensemble to the concatenation of `examples`, which must have pairs with and without a click."""

    def __init__(self, examples: Sequence[Examples]) -> None:
        self._examples = Examples(*map(np.concatenate, zip(*examples, strict=True)))
        inputs, self._labels = self._examples.inputs, self._examples.counts > 0
        self._means, self._scales = inputs.mean(axis=0), inputs.std(axis=0) + _MIN_SCALE
        penalty = _PENALTY * min(np.count_nonzero(self._labels) / _FULL_PENALTY_POSITIVE_COUNT, 1) ** 0.5
        self._perceptrons = [
            MLPClassifier(
                (_UNIT_COUNT,), solver="lbfgs", alpha=penalty, max_iter=_ITERATIONS, random_state=seed, warm_start=True
            )
            for seed in range(_PERCEPTRON_COUNT)
        ]
        self.network = self._fit_ensemble(self._perceptrons, [])

    def refit_without(self, features: Sequence[int]) -> RankerNetwork:
        """Continue the training without the features at the indices `features`, and return the result."""
        perceptrons = [deepcopy(model).set_params(max_iter=_REFIT_ITERATIONS) for model in self._perceptrons]
        return self._fit_ensemble(perceptrons, features)

    def _fit_ensemble(self, perceptrons: list[MLPClassifier], omitted_features: Sequence[int]) -> RankerNetwork:
        factors = 1 / self._scales
        factors[list(omitted_features)] = 0
        # L-BFGS works in double precision, and would otherwise convert the inputs in every iteration.
        inputs = np.ascontiguousarray((self._examples.inputs - self._means) * factors, np.float64)
        linear = LogisticRegression(alpha=_LINEAR_PENALTY, solver="newton-cholesky")
        # The iteration limit is part of the regularization, and one thread makes the result reproducible.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), threadpool_limits(1):
            for model in (linear, *perceptrons):
                model.fit(inputs, self._labels)
        # relu(z) − relu(−z) = z, so the linear model is two more hidden units.
        weights = np.hstack([linear.coef_.T, -linear.coef_.T, *(model.coefs_[0] for model in perceptrons)])
        biases = np.hstack([linear.intercept_, -linear.intercept_, *(model.intercepts_[0] for model in perceptrons)])
        outputs = np.hstack([1, -1, *(model.coefs_[1][:, 0] for model in perceptrons)])
        weights, member_count = weights * factors[:, None], len(perceptrons) + 1
        sample_weights = self._examples.weights
        sampling_offset = np.log(sample_weights[self._labels].max() / sample_weights[~self._labels].max(initial=1))
        network = RankerNetwork(
            weights.astype(np.float32),
            (biases - self._means @ weights).astype(np.float32),
            (outputs / member_count).astype(np.float32),
            float(sum(model.intercepts_[1][0] for model in perceptrons) / member_count + sampling_offset),
        )
        return replace(network, calibration=_fit_calibration(network, self._examples))


def _fit_calibration(network: RankerNetwork, examples: Examples) -> tuple[float, float, float]:
    """Fit a Poisson regression of the click counts on the network's output, constrained to preserve the ranking."""
    logits = network.predict_row_logits(examples.inputs).astype(np.float64)
    design = np.column_stack([np.ones(len(logits)), *compute_calibration_inputs(logits)])
    weights = examples.weights / np.dot(examples.weights, examples.counts.astype(np.float64))

    def compute_loss(coefficients: FloatArray) -> tuple[float, FloatArray]:
        log_means = design @ coefficients
        means = np.exp(log_means)
        return float(weights @ (means - examples.counts * log_means)), (weights * (means - examples.counts)) @ design

    intercept, rate_weight, saturation_weight = minimize(
        compute_loss, np.array([0.0, 1, 0]), jac=True, bounds=[(-20, 20), (0.2, 3), (0, 3)]
    ).x.tolist()
    return intercept, rate_weight, saturation_weight
