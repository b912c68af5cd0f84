"""The distribution of the number of users who respond by a given time (Xie et al., SDM 2013, section 3.5).

User i has responded by time t with probability pᵢ Fᵢ(t), independently, so the count N is Poisson-binomial.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import fft, optimize, special, stats

from ...core.arrays import FloatArray

# Above both thresholds, the normal approximation is used: it is within 0.001 of the exact tail probability.
_APPROXIMATION_SIZE_THRESHOLD = 20_000
_APPROXIMATION_VARIANCE_THRESHOLD = 100


def compute_pmf(probabilities: FloatArray) -> FloatArray:
    """Return P(N = 0), …, P(N = n) for n independent trials with success `probabilities`.

    These are the coefficients of Π (1 − p + p z), computed by pairwise FFT convolution in O(n log² n).
    """
    polynomials = np.column_stack([1 - probabilities, probabilities]) if len(probabilities) else np.ones((1, 1))
    while len(polynomials) > 1:
        if len(polynomials) % 2:
            polynomials = np.vstack([polynomials, np.eye(1, polynomials.shape[1])])
        term_count = 2 * polynomials.shape[1] - 1
        fft_size = fft.next_fast_len(term_count, real=True)
        spectra = fft.rfft(polynomials, fft_size)
        polynomials = fft.irfft(spectra[::2] * spectra[1::2], fft_size)[:, :term_count]
    return np.clip(polynomials[0, : len(probabilities) + 1], 0, 1)


def compute_tail_probability(probabilities: FloatArray, count: int) -> float:
    """Return the exact P(N ≥ `count`) for independent trials with success `probabilities`."""
    return min(float(compute_pmf(probabilities)[max(count, 0) :].sum()), 1.0)


def approximate_tail_probability(probabilities: FloatArray, count: int) -> float:
    """Approximate P(N ≥ `count`) in O(n) by a normal distribution with continuity and skewness corrections."""
    variances = probabilities * (1 - probabilities)
    std = np.sqrt(variances.sum())
    if std < 1e-9 or not 0 < count <= len(probabilities):
        return float(round(probabilities.sum()) >= count)
    z = (count - 0.5 - probabilities.sum()) / std
    skewness = variances @ (1 - 2 * probabilities) / std**3
    return float(np.clip(special.ndtr(-z) + skewness * (z**2 - 1) * stats.norm.pdf(z) / 6, 0, 1))


@dataclass(frozen=True)
class Audience:
    """Users who respond independently. Each field has shape (users,).

    `chance` is the probability of ever responding. `shape` and `scale_s` (seconds) are the parameters of the Gamma
    distribution of the reaction time.
    """

    chance: FloatArray
    shape: FloatArray
    scale_s: FloatArray

    def chances(self, within_s: float) -> FloatArray:
        """Return each user's probability of responding within `within_s` seconds."""
        return np.asarray(self.chance * special.gammainc(self.shape, within_s / self.scale_s))

    def law(self, within_s: float) -> FloatArray:
        """Return the exact probability of each count from 0 to the audience's size, after `within_s` seconds."""
        return compute_pmf(self.chances(within_s))

    def at_least(self, count: int, within_s: float, method: Literal["auto", "exact", "normal"] = "auto") -> float:
        """Return the probability that `count` or more users respond within `within_s` seconds.

        With `method="auto"` the result is exact, unless the audience is large enough for the normal approximation.
        """
        probabilities = self.chances(within_s)
        is_large = (
            len(probabilities) > _APPROXIMATION_SIZE_THRESHOLD
            and probabilities @ (1 - probabilities) > _APPROXIMATION_VARIANCE_THRESHOLD
        )
        if method == "normal" or (method == "auto" and is_large):
            return approximate_tail_probability(probabilities, count)
        return compute_tail_probability(probabilities, count)

    def time_of_response(self, rank: int) -> tuple[float, float] | None:
        """Return the asymptotic mean and standard deviation, in seconds, of the time of response number `rank`.

        This is Equation 3.6. The mean is the time at which the expected count reaches `rank`; the standard deviation
        is the count's, divided by its growth rate. Returns None if the expected count never reaches `rank`.
        """
        target_count = rank - 0.5
        if not 0 < target_count < self.chance.sum():
            return None
        log_mean_s = optimize.brentq(lambda log_s: self.chances(np.exp(log_s)).sum() - target_count, -700, 100)
        mean_s = float(np.exp(log_mean_s))
        probabilities = self.chances(mean_s)
        growth_rate = self.chance @ stats.gamma.pdf(mean_s, self.shape, scale=self.scale_s)
        return mean_s, float(np.sqrt(probabilities @ (1 - probabilities)) / growth_rate)
