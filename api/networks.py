"""Network weights, audiences and edges from data frames, for notebooks and scripts."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Self

import msgspec
import polars as pl

from ..core.errors import InsufficientDataError
from ..streams.networks.audiences.scorer import Scores
from ..streams.networks.fit.job import fit_network_utility
from ..streams.networks.prediction import NO_FIT_MESSAGE
from ..streams.networks.queries import Edge, Neighbours
from ..streams.processing.status import resolve_settings
from ..streams.schema.utility import Utility
from ..streams.service.users import User
from .base import BaseModel


class NetworkModel(BaseModel):
    """A replayed log of visits and clicks, with its fit. Close it, or use it in a `with` block.

    `since` and `until` are timestamps on the hour that bound a half-open window. An omitted bound follows from the
    other bound and the newest data.
    """

    @classmethod
    def from_frames(cls, visits: Any, clicks: Any, ties: Any = None, **settings: Any) -> Self:
        """Replay `visits`, `clicks` and optionally `ties` with the given `settings`.

        Each is a Polars frame, or anything that Polars converts to one, with a column per event field.
        """
        return cls._replay_frames({"visits": visits, "clicks": clicks, "ties": ties}, settings)

    @cached_property
    def utility(self) -> Utility:
        """The stored fit: weights, verdicts, checks, statistics and curves."""
        return _require_fit(self._service.get_utility())

    def refit(self, **settings: Any) -> Utility:
        """Fit again with other `settings`, such as `method="paper"`. The stored fit is not modified."""
        shards = self._service.shards
        return _require_fit(fit_network_utility(shards, resolve_settings(shards, settings)))

    def weights(self, utility: Utility | None = None) -> pl.DataFrame:
        """Return the weights, gain and verdict of each ad set and network in `utility`, by default the stored fit."""
        return pl.DataFrame(
            {
                "category": fit.category,
                "network": network,
                "own": fit.weights.own,
                "population": fit.weights.population,
                "weight": fit.weights.networks[network],
                **msgspec.structs.asdict(gain),
            }
            for fit in (utility or self.utility).categories
            for network, gain in fit.networks.items()
        )

    def audience(
        self, category: str | None = None, *, top: int = 100, exclude: Iterable[object] = (), prospects: bool = False
    ) -> pl.DataFrame:
        """Return the `top` users by expected clicks in `category` (each ad set, if None), omitting ids in `exclude`.

        With `prospects`, rank only the users who have no earlier click in the ad set.
        """
        return self._service.rank_audience(category, top, _to_strings(exclude), prospects)

    def scores(self, user_ids: Iterable[object], categories: Iterable[object] = ()) -> Scores:
        """Return the expected clicks and lift of each of `user_ids`, in `categories` or else in every ad set."""
        return self._service.score_users(_to_strings(user_ids), _to_strings(categories))

    def bots(self, *, top: int = 1000) -> pl.DataFrame:
        """Return the `top` users by clicks of those who are left out as bots, with the reason."""
        return self._service.list_bots(top)

    def user(self, user_id: str, *, since: str | None = None, until: str | None = None) -> User:
        """Return the clicks, predicted click shares and reaction times of `user_id`."""
        return self._service.get_user(user_id, predict=True, since=since, until=until)

    def edge(self, user_id: str, peer_id: str, *, since: str | None = None, until: str | None = None) -> Edge:
        """Return the weight of the edge between `user_id` and `peer_id` in each network."""
        return self._service.get_edge(user_id, peer_id, since, until)

    def neighbours(
        self, user_id: str, *, top: int | None = None, since: str | None = None, until: str | None = None
    ) -> Neighbours:
        """Return the degrees of `user_id`, and the `top` neighbours by weight in each network (all, if None)."""
        return self._service.get_neighbours(user_id, top, since, until)

    def edges(
        self, network: str, *, min_weight: float = 0, since: str | None = None, until: str | None = None
    ) -> Iterator[pl.DataFrame]:
        """Return each edge of `network` with at least `min_weight` once, in frames of bounded size."""
        return self._service.stream_edges(network, min_weight, since, until)


def _to_strings(values: Iterable[object]) -> list[str]:
    return [values] if isinstance(values, str) else list(map(str, values))


def _require_fit(utility: Utility | None) -> Utility:
    if utility is None:
        raise InsufficientDataError(NO_FIT_MESSAGE)
    return utility
