"""Estimates the audience of a brand, and evaluates the Poisson-binomial model on it."""

import msgspec
import numpy as np

from ...core.errors import InsufficientDataError, InvalidInputError, NotFoundError
from ...core.time import format_duration
from ...models.analysis.poisson_binomial import Audience
from ..feedback.queries.brands import MAX_RECENT_EFFORTS
from ..feedback.queries.history import load_feedback, load_history
from ..feedback.queries.users import fit_user_distributions
from ..processing.queries import ShardReader
from .labels import compute_outcomes, select_first_responses

_MAX_COUNT = 2**53  # A float64 represents every integer up to this one.


class ResponderReport(msgspec.Struct, kw_only=True):
    """The distribution of the number of a brand's `audience` who respond to an average effort within `within_s`.

    The equations are those of Xie et al. (SDM 2013).
    """

    brand_id: str
    audience: int
    """The number of users who responded to the brand's latest finished efforts."""
    within_s: int
    expected: float
    count: int
    at_least: float
    """Equation 3.3: the probability of `count` responders or more."""
    at_most: float
    """Equation 3.4: the probability of `count` responders or fewer."""
    time_mean_s: float | None
    """Equation 3.6: the mean time of response number `count`; None if the expected count never reaches it."""
    time_std_s: float | None


def build_brand_audience(reader: ShardReader, brand_id: str) -> Audience:
    """Return the users who responded to the latest finished efforts of `brand_id`, with their affinities γ.

    Raises `InsufficientDataError` if none of the brand's efforts has reached the last horizon.
    """
    history = load_history(reader, brand_id=brand_id, feedback=False, forecasts=False)
    recent_efforts = compute_outcomes(history).drop_nulls("final").tail(MAX_RECENT_EFFORTS)
    if recent_efforts.is_empty():
        raise InsufficientDataError(f"the brand {brand_id!r} has no finished effort")
    responses = select_first_responses(load_feedback(reader, recent_efforts["effort_id"]))
    response_counts = responses.group_by("user").len().sort("user")
    shape, scale_s = fit_user_distributions(reader, response_counts["user"].to_numpy())
    # Observed rates are censored at the last horizon, so they are divided by the reaction-time CDF at that age.
    observed_rates = response_counts["len"].to_numpy() / len(recent_efforts)
    cdf_at_last_horizon = Audience(np.ones(len(response_counts)), shape, scale_s).chances(history.horizons_s[-1])
    return Audience(np.minimum(observed_rates / cdf_at_last_horizon, 1), shape, scale_s)


def build_responder_report(
    reader: ShardReader, brand_id: str, count: int | None, within_s: int | None, lifetime_s: int
) -> ResponderReport:
    """Evaluate the audience of `brand_id` at `count` responders, by default the expected number, and at `within_s`.

    `within_s` is at most the last horizon, `lifetime_s`, which is also its default.
    """
    within_s = lifetime_s if within_s is None else within_s
    if not 0 <= within_s <= lifetime_s:
        raise InvalidInputError(
            f"within must be between 0 and the last horizon, {format_duration(lifetime_s)}, but is {within_s}s"
        )
    if not 0 <= (count or 0) <= _MAX_COUNT:
        raise InvalidInputError(f"count must be between 0 and {_MAX_COUNT}, but is {count}")
    if load_history(reader, brand_id=brand_id, feedback=False, forecasts=False).efforts.is_empty():
        raise NotFoundError(f"there is no brand {brand_id!r} in the tables")
    audience = build_brand_audience(reader, brand_id)
    if not len(audience.chance):
        raise InsufficientDataError(f"the latest finished efforts of {brand_id!r} have no feedback with a user_id")
    expected = float(audience.chances(within_s).sum())
    count = max(round(expected), 1) if count is None else count
    time_mean_s, time_std_s = audience.time_of_response(count) or (None, None)
    return ResponderReport(
        brand_id=brand_id,
        audience=len(audience.chance),
        within_s=within_s,
        expected=expected,
        count=count,
        at_least=audience.at_least(count, within_s),
        at_most=1 - audience.at_least(count + 1, within_s),
        time_mean_s=time_mean_s,
        time_std_s=time_std_s,
    )
