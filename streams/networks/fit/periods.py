"""The boundaries of a fit's four periods: graph, history, train and test. All times are epoch hours."""

from itertools import accumulate
from typing import NamedTuple

from ....state.structures.runs import HourRange
from ...config.networks import NetworkSettings
from ..hours import HOURS_PER_DAY, ceil_to_midnight, format_hour

PERIOD_NAMES = ("graph", "history", "train", "test")
_MAX_SCALE_WITHOUT_HINT = 2  # a log more than this many times as long as the periods gets a `--periods` suggestion


class FitPeriods(NamedTuple):
    """The five `boundaries` of the four periods, and a `note` for the user about how they were chosen."""

    boundaries: tuple[int, ...]
    note: str | None = None

    @property
    def graph_hours(self) -> HourRange:
        """The graph period."""
        return self.boundaries[0], self.boundaries[1]

    @property
    def click_hours(self) -> HourRange:
        """The history, train and test periods together."""
        return self.boundaries[1], self.boundaries[4]


def list_candidate_periods(
    visit_hours: HourRange | None, click_hours: HourRange, settings: NetworkSettings
) -> list[FitPeriods]:
    """Return the periods to try, in order of preference, for tables that cover `visit_hours` and `click_hours`.

    Fixed periods are the only candidate. Otherwise the rolling periods come first, if the log is long enough for them,
    and then the whole log split in the same proportions.
    """
    if settings.periods:
        return [FitPeriods(settings.period_boundaries)]
    lengths = settings.period_hours
    start, end = min(click_hours[0], (visit_hours or click_hours)[0]), click_hours[1]
    required_hours = sum(lengths if visit_hours else lengths[1:])  # a graph of ties alone needs no graph period
    required_days = required_hours // HOURS_PER_DAY
    scale = (end - start) / required_hours
    scaled_boundaries = _compute_boundaries(end, lengths, scale)
    ratio = ":".join(f"{length / lengths[-1]:g}" for length in lengths)
    span = f"{(end - start) / HOURS_PER_DAY:,.1f} days".replace(".0 ", " ")
    end_midnight = ceil_to_midnight(end)
    if end_midnight - start // HOURS_PER_DAY * HOURS_PER_DAY < required_hours:
        note = f"The log spans {span}, less than the {required_days} of the four periods, so it was split {ratio}."
        return [FitPeriods(scaled_boundaries, note)]
    hint = None
    if scale > _MAX_SCALE_WITHOUT_HINT:
        hours = (scaled_boundaries[0] - HOURS_PER_DAY + 1, *scaled_boundaries[1:])  # the first one is rounded down
        dates = ",".join(format_hour(ceil_to_midnight(hour))[:10] for hour in hours)
        hint = f"The periods cover the last {required_days} of {span}. To use them all: --periods {dates}"
    note = f"Some of the last {required_days} days' periods were empty, so all {span} were split {ratio}."
    return [FitPeriods(_compute_boundaries(end_midnight, lengths, 1), hint), FitPeriods(scaled_boundaries, note)]


def _compute_boundaries(end: int, lengths: tuple[int, ...], scale: float) -> tuple[int, ...]:
    """Return the boundaries of consecutive periods of `lengths` · `scale` hours, of which the last is `end`."""
    return tuple(end - round(offset * scale) for offset in accumulate(reversed(lengths), initial=0))[::-1]
