"""The trained ranker: a neural network with one hidden layer, and the calibration of its output.

    z = v · relu(Wᵀ x + b)        the log odds of a click in the next period
    λ = ln(1 + exp z)             the Poisson rate that has those odds
    score = exp(c₀ + c₁ ln λ + c₂ ln(1 + λ))

x is a pair's `Features`, followed by the ad set's expected level. With c₁ > 0 and c₂ ≥ 0 the score rises with z.
Scoring is two matrix products, so it needs no machine-learning library and takes tens of nanoseconds for a pair.
"""

from dataclasses import dataclass

import numpy as np

from ....core.arrays import AnyFloatArray, Float32Array
from .features import Features

_TILE_PAIR_COUNT = 2048  # the hidden layer of one tile fits in the CPU cache
_MIN_LOGIT, _MAX_LOGIT = -60, 60


@dataclass(frozen=True)
class RankerNetwork:
    """The parameters of the formula in the module's docstring."""

    hidden_weights: Float32Array
    """W, feature × unit."""
    hidden_biases: Float32Array
    output_weights: Float32Array
    output_bias: float
    calibration: tuple[float, float, float] = (0, 1, 0)

    def predict_row_logits(self, inputs: Float32Array) -> Float32Array:
        """Return z for each row of `inputs` (pair × feature)."""
        return np.maximum(inputs @ self.hidden_weights + self.hidden_biases, 0) @ self.output_weights + self.output_bias

    def predict_scores(self, features: Features, levels: Float32Array) -> Float32Array:
        """Return the expected clicks, user × ad set. `levels` has one entry for each ad set of `features`."""
        pair_feature_count, user_count, ad_set_count = features.pairs.shape
        pair_weights, user_weights, ad_set_weights = np.split(
            self.hidden_weights, [pair_feature_count, pair_feature_count + len(features.users)]
        )
        user_terms = user_weights.T @ features.users + self.hidden_biases[:, None]
        ad_set_terms = ad_set_weights.T @ np.vstack([features.ad_sets, levels])
        logits, tile_size = np.empty((user_count, ad_set_count), np.float32), _TILE_PAIR_COUNT // ad_set_count + 1
        for start in range(0, user_count, tile_size):
            tile = slice(start, start + tile_size)
            hidden = pair_weights.T @ features.pairs[:, tile].reshape(pair_feature_count, -1)
            by_user = hidden.reshape(len(hidden), -1, ad_set_count)
            by_user += ad_set_terms[:, None]
            by_user += user_terms[:, tile, None]
            logits[tile] = (self.output_weights @ np.maximum(hidden, 0, out=hidden)).reshape(-1, ad_set_count)
        log_rates, saturation = compute_calibration_inputs(logits + self.output_bias)
        intercept, rate_weight, saturation_weight = self.calibration
        scores: Float32Array = np.exp(intercept + rate_weight * log_rates + saturation_weight * saturation)
        return scores


def compute_calibration_inputs(logits: AnyFloatArray) -> tuple[AnyFloatArray, AnyFloatArray]:
    """Return ln λ and ln(1 + λ) for `logits`."""
    rates = np.log1p(np.exp(logits.clip(_MIN_LOGIT, _MAX_LOGIT)))
    return np.log(rates), np.log1p(rates)
