"""The periodic job: load the inputs from the shards, validate them, fit every ad set, and train the ranker."""

from ....core.errors import InvalidInputError
from ....models.networks.fit import Cohort, apply_degree_cap, fit_ad_sets
from ....models.networks.predictors import FitMethod
from ....state.structures.runs import ALL_HOURS
from ...config.networks import NetworkSettings
from ...processing.queries import ShardReader
from ...schema.audiences import BotTotals
from ...schema.utility import Utility
from ..audiences.activity import Activity, load_activity
from ..audiences.training import fit_ranker
from ..hours import format_hour
from ..id_maps import IdMaps, build_id_maps
from ..scatter_gather import gather_alias_map, merge_hour_ranges
from ..shard_queries import get_clicks_extent, get_stored_utility, get_visits_extent
from .checks import collect_warnings, describe_exclusions, find_empty_period, find_fit_blocker, validate_user_overlap
from .inputs import FitInputs, load_fit_inputs
from .periods import list_candidate_periods
from .results import build_category_fits, build_model, build_network_facts, summarize_fits
from .text_categories import assign_text_categories


def fit_network_utility(reader: ShardReader, settings: NetworkSettings, *, categories_file: str = "") -> Utility | None:
    """Fit every ad set and the audience ranker on the shards of `reader`. Return None if they have no clicks.

    `categories_file` adds examples for the categories from `ad_text`. Raises `InvalidInputError` if a fixed period is
    empty, a named network is unknown, or the visits and the clicks have almost no user in common.
    """
    if not merge_hour_ranges(reader.query_all_shards(get_clicks_extent)):
        return None
    texts = assign_text_categories(reader, categories_file) if settings.ad_set == "category" else None
    id_maps = build_id_maps(gather_alias_map(reader), texts.assignments if texts else None)
    boundaries = settings.period_boundaries
    activity = load_activity(
        reader, settings, id_maps, hours=(boundaries[0], boundaries[-1]) if boundaries else ALL_HOURS
    )
    # The paper's method keeps the bots, because it is the published one exactly.
    if not (
        inputs := _load_inputs(reader, settings, activity, id_maps if settings.method == "paper" else activity.id_maps)
    ):
        return None
    validate_user_overlap(inputs.checks)
    utility, period_hours = _fit_mixtures(inputs, settings), inputs.periods.boundaries[4] - inputs.periods.boundaries[3]
    del inputs  # its memory is needed for the ranker
    utility.ranker, utility.backtest = fit_ranker(
        reader, activity, utility, max(period_hours, 1), train=settings.train_ranker
    )
    click_count, visit_count = (int(activity.bots.statistics[name].sum()) for name in ("clicks", "visits"))
    utility.bots = BotTotals(len(activity.bots.users), click_count, visit_count)
    utility.text_categories, utility.time_outliers = texts, activity.outliers
    utility.notes[-1:-1] = describe_exclusions(utility)  # the last note is the reason for a missing fit
    return utility


def load_latest_utility(reader: ShardReader) -> Utility | None:
    """Return the result of the latest stored fit; None if there has been none."""
    return reader.query_shard(0, get_stored_utility)


def _load_inputs(
    reader: ShardReader, settings: NetworkSettings, activity: Activity, id_maps: IdMaps
) -> FitInputs | None:
    """Load the first candidate periods of which none is empty, or else the last. None if every click was erased."""
    click_hours = activity.hours["clicks"]
    if settings.periods:
        click_hours = merge_hour_ranges(reader.query_all_shards(get_clicks_extent))
    if not click_hours:
        return None
    has_graph_rows = any(extent.row_count or extent.tie_count for extent in reader.query_all_shards(get_visits_extent))
    for periods in list_candidate_periods(activity.hours["visits"], click_hours, settings):
        inputs = load_fit_inputs(reader, periods, settings, id_maps)
        if not (reason := find_empty_period(inputs.checks)) or not has_graph_rows:
            break
    if reason and settings.periods and has_graph_rows:
        start, end = map(format_hour, click_hours)
        raise InvalidInputError(f"{reason}: the clicks run from {start} to {end}; set periods to match the data")
    return inputs


def _fit_mixtures(inputs: FitInputs, settings: NetworkSettings) -> Utility:
    periods, is_paper = inputs.periods, settings.method == "paper"
    method = FitMethod(
        is_paper, settings.walk_steps, settings.restart_probability, settings.degree_cap, settings.epsilon
    )
    utility = Utility(
        method=settings.method,
        ad_set=settings.ad_set,
        periods=list(map(format_hour, periods.boundaries)),
        notes=[*filter(None, [periods.note]), *inputs.notes, *collect_warnings(inputs.checks, settings)],
        checks=inputs.checks,
    )
    networks = apply_degree_cap(list(inputs.networks.values()), method)
    cohorts = [Cohort(activity, networks, method) for activity in inputs.activities]
    if reason := find_fit_blocker(inputs.checks, cohorts, settings):
        utility.notes.append(f"No network weights were fitted: {reason}.")
        return utility
    mixtures = fit_ad_sets(networks, cohorts, method)
    utility.categories = build_category_fits(inputs, cohorts, mixtures, settings)
    utility.overall = summarize_fits(utility.categories)
    utility.networks, utility.curves_compare = build_network_facts(inputs, settings.ad_set)
    utility.model = build_model(inputs, cohorts[-1].population, mixtures, settings)
    return utility
