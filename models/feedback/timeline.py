"""The ages at which an effort is forecast and counted. Stage 0 is its launch, and stage k its k-th horizon."""

from functools import cached_property

import numpy as np

from ...core.arrays import BoolArray, IntArray

AGE_FRACTIONS = (0.1, 0.25, 0.5, 0.75, 0.9, 1.0)


class Timeline:
    """The stages and histogram bins derived from `horizons_s`, which are ascending ages in seconds."""

    def __init__(self, horizons_s: tuple[int, ...]) -> None:
        self.horizons_s = horizons_s
        self.horizon_count = len(horizons_s)
        """Also the index of the final stage."""
        self.stage_ages_ms: IntArray = np.array([0, *horizons_s]) * 1000
        self.lifetime_ms = int(self.stage_ages_ms[-1])
        fraction_ages_ms = np.rint(self.stage_ages_ms[:, None] * AGE_FRACTIONS).astype(np.int64)
        self.bin_edges_ms: IntArray = np.unique(fraction_ages_ms)
        """The inclusive upper edge of each age bin: the `AGE_FRACTIONS` of each stage's age."""
        self.fraction_bins = self.bin_edges_ms.searchsorted(fraction_ages_ms)
        """The bin index of each stage and fraction."""
        self.stage_bins = self.fraction_bins[:, -1]
        """The index of the bin that ends at each stage's age."""

    @cached_property
    def stage_horizon_pairs(self) -> tuple[IntArray, IntArray]:
        """Each stage paired with each later horizon, as two columns. Horizon h ends at stage h + 1."""
        stages, horizons = np.triu_indices(self.horizon_count)
        return stages, horizons

    def mask_future_horizons(self, stages: IntArray) -> BoolArray:
        """Return a mask of shape (len(`stages`), horizons) that is true where the horizon has not passed."""
        return np.arange(self.horizon_count) >= stages[:, None]
