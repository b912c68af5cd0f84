"""Synthetic visits and clicks with known mixture weights.

In the history period, users click on their communities' preferred categories. Each later click copies a click of the
previous period, from the same user, a random user or a covisitor. The copy is accepted with a probability that
depends on its category and source, and is otherwise resampled. This yields each category's weights up to a term of
order 1/categories. The order of the random draws determines the log that a seed produces, so it must not change.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ...core.arrays import AnyFloatArray
from ...core.time import DAY_MS, format_timestamp
from ...models.networks.predictors import PRIOR_CLICKS
from ..config.networks import NetworkSettings
from .covisits import AnyIntArray, CovisitorSampler, SiteSpec, sample_activity, sample_visits
from .writer import START_MS, LogFormat, write_log

_PERIOD_BOUNDARIES_MS = [START_MS + days * DAY_MS for days in (0, 60, 90, 120, 150)]
_SITE_NAMES = ("social.example", "wiki.example", "video.example", "shop.example", "news.example")
_CATEGORY_NAMES = (
    "Arts/Music", "Sports/Golf", "Business/Accounting", "Games/Cards", "Health/Pharmacy", "Science/Math",
    "Shopping/Pets", "Recreation/Travel", "Home/Cooking", "Computers/Software", "Arts/Movies", "Sports/Cycling",
    "Society/Holidays", "Shopping/Clothing", "Home/Gardening", "Recreation/Autos", "Health/Fitness", "Arts/Books",
)  # fmt: skip
_MAX_OWN_WEIGHT, _MAX_TOTAL_NETWORK_WEIGHT = 0.25, 0.7
_DOMAINS_PER_CATEGORY = 8
_WRITE_BATCH_SIZE = 2_000_000
_USER_ID = pl.format("u{}", "user").alias("user_id")


@dataclass(frozen=True)
class NetworkLogSpec:
    """The sizes of a log of visits and clicks."""

    sites: Sequence[SiteSpec]
    clicker_count: int
    """Only users 0 to `clicker_count` − 1 click."""
    category_count: int
    useful_site_count: int = 2
    """The number of leading `sites` that have weight. A single useful site has weight in every category."""
    clicks_per_user: float = 8
    """The mean per period."""
    visits_in_all_periods: bool = True
    """If false, all visits are in the graph period."""


def generate_networks(
    output_directory: Path,
    *,
    users: int,
    categories: int,
    networks: int,
    seed: int,
    format: LogFormat,
    useful_networks: int = 2,
) -> dict[str, Any]:
    """Write `visits` and `clicks` files to `output_directory`, and return their ground-truth parameters.

    `users`, `categories` and `networks` are counts. Only the first `useful_networks` networks predict clicks.
    """
    extra_names = (f"site{index + 1}.example" for index in range(len(_SITE_NAMES), networks))
    sites = [SiteSpec(name, users) for name in [*_SITE_NAMES, *extra_names][:networks]]
    return generate_from_spec(output_directory, NetworkLogSpec(sites, users, categories, useful_networks), seed, format)


def generate_from_spec(output_directory: Path, spec: NetworkLogSpec, seed: int, format: LogFormat) -> dict[str, Any]:
    """Write the `visits` and `clicks` files that `spec` describes, and return their ground-truth parameters."""
    simulator = _NetworkSimulator(spec, np.random.default_rng(seed))
    visit_count = write_log(output_directory, "visits", simulator.generate_visits(), format)
    click_count = write_log(output_directory, "clicks", simulator.generate_clicks(), format)
    return {
        "visits": visit_count,
        "clicks": click_count,
        "periods": [format_timestamp(boundary_ms) for boundary_ms in _PERIOD_BOUNDARIES_MS],
        "weights": {name: simulator.get_true_weights(index) for index, name in enumerate(simulator.category_names)},
    }


class _NetworkSimulator:
    """`generate_visits` must be exhausted before `generate_clicks`, which samples from the visited networks."""

    def __init__(self, spec: NetworkLogSpec, rng: np.random.Generator) -> None:
        self._spec, self._rng = spec, rng
        extra_names = (f"Topic/{index + 1}" for index in range(len(_CATEGORY_NAMES), spec.category_count))
        self.category_names = [*_CATEGORY_NAMES, *extra_names][: spec.category_count]
        self._popularity = 1 / np.sqrt(np.arange(spec.category_count) + 5)
        self._useful_site_count = min(spec.useful_site_count, len(spec.sites))
        self._weights = self._sample_weights()
        self._communities: list[AnyIntArray] = []
        self._covisitor_samplers: list[CovisitorSampler] = []

    def get_true_weights(self, category_index: int) -> dict[str, Any]:
        """Return the mixture weights of the category at `category_index`."""
        own, *networks = self._weights[:, category_index].tolist()
        weights_by_site = {site.name: 0.0 for site in self._spec.sites}
        weights_by_site.update(zip(list(weights_by_site), networks, strict=False))
        return {"own": own, "population": round(1 - own - sum(networks), 2), "networks": weights_by_site}

    def generate_visits(self) -> Iterator[pl.DataFrame]:
        """Yield batches of visits, site by site."""
        start_ms, graph_end_ms, *_, log_end_ms = _PERIOD_BOUNDARIES_MS
        end_ms = log_end_ms if self._spec.visits_in_all_periods else graph_end_ms
        clicker_count, page_cap = self._spec.clicker_count, NetworkSettings().page_cap
        for site_index, site in enumerate(self._spec.sites):
            communities, users, pages = sample_visits(self._rng, site)
            times_ms = self._rng.integers(start_ms, end_ms, len(users))
            if site_index < self._useful_site_count:
                in_graph_period = times_ms < graph_end_ms
                self._communities.append(communities[:clicker_count])
                self._covisitor_samplers.append(
                    CovisitorSampler(users[in_graph_period], pages[in_graph_period], page_cap, clicker_count)
                )
            page_url = pl.concat_str(pl.lit(f"https://{site.name}/"), "page").alias("page")
            for batch in pl.DataFrame({"user": users, "page": pages, "ts": times_ms}).iter_slices(_WRITE_BATCH_SIZE):
                yield batch.select(_USER_ID, pl.lit(site.name).alias("network"), page_url, "ts")

    def generate_clicks(self) -> Iterator[pl.DataFrame]:
        """Yield batches of clicks, period by period."""
        rates = (0.5 + 0.5 * sample_activity(self._rng, self._spec.clicker_count)) * self._spec.clicks_per_user
        domain = pl.format("advertiser{}.example", "advertiser").alias("ad_domain")
        previous_period = None
        for start_ms, end_ms in pairwise(_PERIOD_BOUNDARIES_MS[1:]):
            click_counts = self._rng.poisson(rates)
            users = np.repeat(np.arange(len(click_counts)), click_counts)
            if previous_period is None:
                categories = self._sample_initial_categories(users)
            else:
                categories = self._sample_copied_categories(users, *previous_period)
            previous_period = click_counts, categories
            advertisers = categories * _DOMAINS_PER_CATEGORY + self._rng.integers(
                _DOMAINS_PER_CATEGORY, size=len(users)
            )
            times_ms = self._rng.integers(start_ms, end_ms, len(users))
            clicks = pl.DataFrame({"user": users, "category": categories, "advertiser": advertisers, "ts": times_ms})
            for batch in list(clicks.iter_slices(_WRITE_BATCH_SIZE)) or [clicks]:
                category = pl.Series("category", self.category_names).gather(batch["category"])
                yield batch.select(_USER_ID, category, domain, "ts")

    def _sample_weights(self) -> AnyFloatArray:
        """Return weights of shape (1 + useful sites, categories); row 0 is the user's own history."""
        site_count, category_count = self._useful_site_count, self._spec.category_count
        levels = (0.5, 0.6, 0.7) if site_count == 1 else (0, 0.7, 1)
        networks = (
            self._rng.choice(levels, (site_count, category_count)) * _MAX_TOTAL_NETWORK_WEIGHT / max(site_count, 1)
        )
        return np.vstack([self._rng.uniform(0.6, 1, category_count) * _MAX_OWN_WEIGHT, networks]).round(2)

    def _sample_initial_categories(self, users: AnyIntArray) -> AnyIntArray:
        """Give each click the preferred category of its user or of one of their communities, or a popular one."""
        categories = self._sample_categorical(self._popularity, len(users))
        groupings = [np.arange(self._spec.clicker_count), *self._communities]
        probabilities = np.array([0.2, *[0.7 / max(self._useful_site_count, 1)] * self._useful_site_count])
        sources = probabilities.cumsum().searchsorted(self._rng.random(len(users)))
        for source, groups in enumerate(groupings):
            preferred_categories = self._sample_categorical(self._popularity, int(groups.max()) + 1)
            mask = (sources == source) & (users < len(groups))
            categories[mask] = preferred_categories[groups[users[mask]]]
        return categories

    def _sample_copied_categories(
        self, users: AnyIntArray, previous_counts: AnyIntArray, previous_categories: AnyIntArray
    ) -> AnyIntArray:
        """Copy a category for each click of `users` from the previous period, by rejection sampling."""
        rng = self._rng
        if not previous_counts.any():
            return self._sample_categorical(self._popularity, len(users))
        shrinkage_weights = previous_counts / (previous_counts + PRIOR_CLICKS)
        max_weights = self._weights.max(axis=1)
        sources = max_weights.cumsum().searchsorted(rng.random(len(users)), "right")
        source_users = np.where((sources == 0) & (rng.random(len(users)) < shrinkage_weights[users]), users, -1)
        integer_weights = (shrinkage_weights * 2**20).astype(int)
        for source, sampler in enumerate(self._covisitor_samplers, 1):
            source_users[sources == source] = sampler.sample_neighbours(rng, users[sources == source], integer_weights)
        is_unassigned = source_users < 0
        source_users[is_unassigned] = rng.choice(np.flatnonzero(previous_counts), np.count_nonzero(is_unassigned))
        source_clicks = previous_counts.cumsum()[source_users] - 1 - rng.integers(previous_counts[source_users])
        categories: AnyIntArray = previous_categories[source_clicks]
        popularity = np.bincount(previous_categories, minlength=self._spec.category_count) + 1
        for source, (weights, max_weight) in enumerate(zip(self._weights, max_weights, strict=True)):
            proposed = np.flatnonzero(sources == source)
            rejected = proposed[rng.random(len(proposed)) * max_weight > weights[categories[proposed]]]
            categories[rejected] = self._resample_rejected(categories[rejected], max_weight - weights, popularity)
        return categories

    def _resample_rejected(
        self, rejected: AnyIntArray, rejection_rates: AnyFloatArray, popularity: AnyIntArray
    ) -> AnyIntArray:
        """Replace the `rejected` categories in proportion to each category's expected rejections.

        A replacement that equals the rejected category would act as an accepted copy, so its excess is redrawn.
        """
        first, second = (self._sample_categorical(rejection_rates * popularity, len(rejected)) for _ in range(2))
        mean_rate = np.average(rejection_rates, weights=popularity)
        is_excess = self._rng.random(len(rejected)) * rejection_rates[rejected] > mean_rate
        return np.where((first == rejected) & is_excess, second, first)

    def _sample_categorical(self, weights: AnyFloatArray, size: int) -> AnyIntArray:
        indices: AnyIntArray = weights.cumsum().searchsorted(self._rng.random(size) * weights.sum())
        return indices
