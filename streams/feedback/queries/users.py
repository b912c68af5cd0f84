"""Users' reaction times, and the Gamma distributions fitted to them."""

import msgspec
import numpy as np

from ....core.arrays import FloatArray, IdArray, IntArray
from ....core.ids import hash_name
from ....models.feedback.gamma import convert_to_seconds, fit_gamma, shrink_statistics
from ....state.storage.store import StoreReader
from ....state.tables.feedback import load_feedback_state
from ....state.tables.reactions import load_user_reactions
from ...processing.queries import ShardReader, shard_query

# log(mean(x)) - mean(log(x)) is 0 for equal reaction times, where the maximum-likelihood shape is unbounded.
_MIN_LOG_MEAN_GAP = 1e-6


class GammaFit(msgspec.Struct):
    """The parameters of a Gamma distribution of reaction times, with the scale in seconds."""

    shape: float
    scale_s: float


class Reactions(msgspec.Struct):
    """The sufficient statistics n, Σx and Σlog x of a user's reaction times x, and the fits to them.

    A reaction time is the number of seconds from an effort's launch to the user's first response to it.
    """

    n: int
    sum_s: float
    sum_log_s: float
    fit: GammaFit | None
    """The maximum-likelihood fit to the user's own reaction times; None without two distinct values."""
    shrunk_fit: GammaFit
    """The fit shrunk toward the population, which the forecasts use."""


def get_user_reactions(shard_reader: ShardReader, user_id: str) -> Reactions | None:
    """Return the reaction statistics of `user_id` over all shards, or None if the user has no reaction."""
    statistics, population_statistics = _sum_over_shards(shard_reader, np.array([hash_name(user_id)], np.uint64))
    count, sum_s, sum_log_s = convert_to_seconds(statistics).tolist()
    if not count:
        return None
    has_variance = np.log(sum_s / count) - sum_log_s / count > _MIN_LOG_MEAN_GAP
    fit = GammaFit(*map(float, fit_gamma(count, sum_s, sum_log_s))) if has_variance else None
    shrunk_fit = GammaFit(*map(float, fit_gamma(*shrink_statistics(statistics, population_statistics))))
    return Reactions(int(count), sum_s, sum_log_s, fit, shrunk_fit)


def fit_user_distributions(shard_reader: ShardReader, users: IdArray) -> tuple[FloatArray, FloatArray]:
    """Return the shrunk Gamma shape, and scale in seconds, for each hashed id in `users`.

    An unknown user gets the population's parameters.
    """
    statistics = _sum_over_shards(shard_reader, users)
    return fit_gamma(*shrink_statistics(statistics[:-1], statistics[-1]))


@shard_query("feedback.reaction_sums")
def load_reaction_sums(reader: StoreReader, users: np.ndarray) -> np.ndarray:
    """Load this shard's Gamma statistics: a row for each hashed id in `users`, then a row for the population."""
    return np.vstack([load_user_reactions(reader, users).statistics, load_feedback_state(reader).population_statistics])


def _sum_over_shards(shard_reader: ShardReader, users: IdArray) -> IntArray:
    statistics: IntArray = np.sum(list(shard_reader.query_all_shards(load_reaction_sums, users)), axis=0)
    return statistics


SHARD_QUERIES = (load_reaction_sums,)
