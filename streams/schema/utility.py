"""The result of a network fit. It is stored and public, so field names are fixed and a new field needs a default."""

from typing import Literal

import msgspec
import polars as pl

from ...models.networks.ranking.results import Backtest
from .audiences import BotTotals, FittedRanker, TextCategories, TimeOutliers
from .network_options import AdSet, Method
from .rows import MESSAGE_SCHEMA

Verdict = Literal["helps", "no evidence", "too little data"]


# `ripplecast schema utility` prints the docstrings of these three classes, so they are part of the output.
class Weights(msgspec.Struct):
    own: float
    population: float
    networks: dict[str, float]


class NetworkGain(msgspec.Struct):
    """The share of the test error that a network saves, with its 95% interval: in the fit, and as the only network."""

    gain: float
    gain_low: float
    gain_high: float
    verdict: Verdict
    gain_alone: float
    gain_alone_low: float
    gain_alone_high: float
    redundant: bool = False
    """Whether it helps as the only network, but has no weight beside the others. Its `gain` is then 0."""


class CategoryFit(msgspec.Struct):
    """One message of `network-utility`. `category` names the ad set, whatever `ad_set` groups the ads by."""

    category: str
    method: Method
    periods: list[str]
    users_train: int
    users_test: int
    weights: Weights
    train_error: float
    test_error: float
    test_error_without_networks: float
    networks: dict[str, NetworkGain]
    error_ratio: float | None
    """The paper's r_c: `test_error` / `test_error_without_networks`."""
    net_gap: float
    """`train_error` minus that of the continuous optimum, which is not restricted to the ε-net."""
    search_gap: float
    """An upper bound on `train_error` minus that of the net's best point; 0 if the search was exact."""
    clicks: int
    ad_set: AdSet
    steps: int | Literal["stationary"]
    schema_version: int = 1


class PeriodRows(msgspec.Struct):
    """The row and user counts of one of the four periods."""

    name: str
    since: str
    until: str
    rows: int
    """In the graph period, distinct (user, page) pairs and ties; in the others, clicks."""
    usable: int
    """The rows that create edges in a fitted network, or that have an ad set."""
    users: int


class Checks(msgspec.Struct):
    """Data-quality statistics of a fit's inputs."""

    periods: list[PeriodRows]
    visits_over_cap: int
    shared_users: int
    """The number of users who are in a network and also clicked."""
    clicking_users: int
    coverage: float
    """The fraction of clicks that have an ad set."""
    networks_left_out: int
    ad_sets_left_out: int


class Point(msgspec.Struct):
    """A curve's `value` at `k`, with its 95% interval and the number of `cases` that it is based on."""

    k: int
    value: float
    low: float
    high: float
    cases: int


class NetworkFacts(msgspec.Struct):
    """The paper's Table 1 and Figures 1 and 2, for one network. The last k of a curve stands for k or more."""

    name: str
    users: int
    pages: int
    visits: int
    ties: int
    pages_over_cap: int
    visits_over_cap: int
    edges: int
    median_degree: float
    edges_with_shared_clicks: int
    sampled: bool
    """Whether the three preceding fields and the curves are estimated from a sample of the users."""
    similarity: list[Point]
    """By edge weight k: the mean Jaccard similarity of two users' clicks, divided by that of non-adjacent users."""
    engagement: list[Point]
    """The probability that a user clicked on an item, given that k of their neighbours did."""


class NetworkTotal(msgspec.Struct):
    """One network's mean weight over the ad sets, and the number of ad sets with each verdict."""

    mean_weight: float
    helps: int
    no_evidence: int
    too_little_data: int


class Contrast(msgspec.Struct):
    """The paper's Figure 4 and Table 3: a comparison of the two networks with the highest mean weight."""

    networks: tuple[str, str]
    points: dict[str, tuple[float, float]]
    favour_first: list[str]
    favour_second: list[str]
    """The ad sets in which that network has the higher weight of the two, and helps."""


class Overall(msgspec.Struct):
    """Aggregates over all ad sets. The two test errors are sums."""

    test_error: float
    test_error_without_networks: float
    mean_error_ratio: float | None
    t_statistic: float | None
    p_value: float | None
    """One-sided, for a mean r_c below 1."""
    networks: dict[str, NetworkTotal]
    baseline_weights: list[float]
    """Figure 3: α + ψ of each ad set, ascending."""
    least_networked: list[str]
    """Table 2: the ad sets with the lowest total weight on networks, of those that are not `most_networked`."""
    most_networked: list[str]
    """Those with the highest, of the ad sets in which a network helps."""
    contrast: Contrast | None


class FittedNetworkModel(msgspec.Struct, omit_defaults=True):
    """The parameters of a fit that predictions need."""

    method: Method
    steps: int | None
    page_cap: int
    ad_set: AdSet
    graph_hours: int
    period_hours: int
    ad_sets: list[str]
    networks: list[str]
    weights: list[list[float]]
    """For each ad set: the weights of the population, the user's own history, and each network."""
    population: list[float]
    pace: list[float]
    """The click-rate model: a period's clicks for an inactive user, and for each unit of decayed recent clicks."""
    restart_probability: float = 0.15
    degree_cap: int = 200


class Utility(msgspec.Struct):
    """The complete result of a fit. With insufficient data, `categories` is empty and `notes` gives the reason."""

    method: Method
    ad_set: AdSet
    periods: list[str]
    notes: list[str]
    checks: Checks
    categories: list[CategoryFit] = []
    networks: list[NetworkFacts] = []
    curves_compare: AdSet = "domain"
    """The item by which the curves compare clicks: the ad's domain, if enough clicks have one."""
    overall: Overall | None = None
    model: FittedNetworkModel | None = None
    ranker: FittedRanker | None = None
    """It needs only clicks, so it may be present when `categories` is empty."""
    backtest: Backtest | None = None
    bots: BotTotals = msgspec.field(default_factory=BotTotals)
    text_categories: TextCategories | None = None
    time_outliers: dict[str, TimeOutliers] = {}
    """By stream."""

    def messages(self) -> pl.DataFrame:
        """Return the key and JSON of one `network-utility` message for each ad set."""
        rows = [(fit.category, msgspec.json.encode(fit).decode()) for fit in self.categories]
        return pl.DataFrame(rows, MESSAGE_SCHEMA, orient="row")
