"""What the correction assumes before it has examples, learned across public logs by `benchmarks/short_logs.py`."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from ...core.arrays import FloatArray
from .timeline import Timeline

DEFAULTS_PATH = Path(__file__).with_name("defaults.json")
_MIN_INCREMENT = 1e-3


class StoredDefaults(msgspec.Struct):
    """The content of `DEFAULTS_PATH`, for the horizons `horizons_s`."""

    horizons_s: tuple[int, ...]
    increments: list[float]
    """The mean increment of log(1 + count) from the previous horizon."""
    slopes: list[list[float]]
    """By entry of `Timeline.stage_horizon_pairs`, and by feature without the intercept."""


@dataclass(frozen=True, slots=True)
class Defaults:
    """The fields of `StoredDefaults`, for one timeline."""

    increments: FloatArray
    slopes: FloatArray


def interpolate_defaults(stored: StoredDefaults, timeline: Timeline) -> Defaults:
    """Convert `stored` to `timeline`.

    Sums over horizons are interpolated in the logarithm of the age, and a stage takes the slopes of the nearest one.
    """
    source = Timeline(stored.horizons_s)
    unit_ms = source.stage_ages_ms[1]
    source_ages, ages = np.log1p(source.stage_ages_ms / unit_ms), np.log1p(timeline.stage_ages_ms / unit_ms)
    # The share of each source interval that falls in each interval of `timeline`.
    overlaps = np.diff(((ages[:, None] - source_ages[:-1]) / np.diff(source_ages)).clip(0, 1), axis=0)
    source_slopes = np.zeros((source.horizon_count, source.horizon_count, len(stored.slopes[0])))
    source_slopes[source.stage_horizon_pairs] = stored.slopes
    nearest_stages = np.abs(ages[:-1, None] - source_ages[:-1]).argmin(axis=1)
    slopes = (overlaps @ source_slopes[nearest_stages])[timeline.stage_horizon_pairs]
    return Defaults(np.maximum(overlaps @ stored.increments, _MIN_INCREMENT), slopes)


@cache
def get_defaults(horizons_s: tuple[int, ...]) -> Defaults:
    """Return the packaged defaults for `horizons_s`."""
    stored = msgspec.json.decode(DEFAULTS_PATH.read_bytes(), type=StoredDefaults)
    return interpolate_defaults(stored, Timeline(horizons_s))
