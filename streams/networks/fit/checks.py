"""Validates a fit's inputs, so that a defective log is never reported as "no evidence"."""

from ....core.errors import InvalidInputError
from ....models.networks.fit import Cohort
from ...config.networks import NetworkSettings
from ...schema.utility import Checks, Utility
from ..hours import format_hour

_MIN_USER_OVERLAP = 0.01
_MIN_USERS_FOR_OVERLAP_CHECK = 20  # on each side; smaller sets may be disjoint by chance
_OVERLAP_WARNING_THRESHOLD = 0.1
_OVER_CAP_WARNING_THRESHOLD = 0.5
_PAPER_MEMBERSHIP_RULE = (
    "every network with under {} neighbours (degree_cap), as the paper asks: use the default method, or fewer networks"
)


def validate_user_overlap(checks: Checks) -> None:
    """Raise `InvalidInputError` if `checks` show that the visits and the clicks have almost no user in common."""
    member_count, clicker_count = checks.periods[0].users, checks.clicking_users
    max_overlap = min(member_count, clicker_count)
    if max_overlap >= _MIN_USERS_FOR_OVERLAP_CHECK and checks.shared_users < _MIN_USER_OVERLAP * max_overlap:
        raise InvalidInputError(
            f"the visits and the clicks share only {checks.shared_users:,} users, of {member_count:,} in the networks "
            f"and {clicker_count:,} who clicked: check that user_id is the same kind of id in both"
        )


def find_empty_period(checks: Checks) -> str | None:
    """Describe the first period in `checks` that has no rows; None if there is none."""
    for period, row_kind in zip(checks.periods, ("visits or ties", "clicks", "clicks", "clicks"), strict=True):
        if not period.rows:
            return f"the {period.name} period, {period.since} to {period.until}, has no {row_kind}"
    return None


def find_fit_blocker(checks: Checks, cohorts: list[Cohort], settings: NetworkSettings) -> str | None:
    """Return why no weights can be fitted to the history, train and test `cohorts`; None if they can."""
    if reason := find_empty_period(checks):
        return reason
    graph_period, *click_periods = checks.periods
    if not graph_period.usable:
        return f"no page has between 2 and {settings.page_cap:,} visitors (page_cap) in the graph period"
    for period in click_periods:
        if not period.usable:
            return (
                f"no click in the {period.name} period has a {settings.ad_set}: "
                "map a column to it, give a file of categories, or choose another ad_set"
            )
    for period, cohort in zip(click_periods[1:], cohorts[1:], strict=True):
        if not len(cohort.scored_indices):
            rule = _PAPER_MEMBERSHIP_RULE.format(settings.degree_cap) if settings.method == "paper" else "a network"
            return f"nobody who clicked in the {period.name} period belongs to {rule}"
    return None


def collect_warnings(checks: Checks, settings: NetworkSettings) -> list[str]:
    """Return a note for each data-quality problem in `checks` that does not prevent a fit."""
    graph_period, warnings = checks.periods[0], []
    if checks.visits_over_cap > _OVER_CAP_WARNING_THRESHOLD * graph_period.rows:
        share = checks.visits_over_cap / graph_period.rows
        warnings.append(f"{share:.0%} of the visits are to pages with over {settings.page_cap:,} visitors (page_cap).")
    if graph_period.users and checks.shared_users < _OVERLAP_WARNING_THRESHOLD * checks.clicking_users:
        warnings.append(f"Only {checks.shared_users:,} of the {checks.clicking_users:,} who clicked are in a network.")
    if 0 < checks.coverage < 1:
        warnings.append(f"{checks.coverage:.1%} of the clicks have a {settings.ad_set}; the others were left out.")
    return warnings


def describe_exclusions(utility: Utility) -> list[str]:
    """Return a note for each of the wrong dates, bots and categories from text in `utility`."""
    notes = []
    for stream, outliers in utility.time_outliers.items():
        since, until = map(format_hour, outliers.plausible_hours)
        notes.append(f"Left out {outliers.count:,} of the {stream}, dated far outside the others ({since} to {until}).")
    if (bots := utility.bots).users:
        notes.append(
            f"Left out {bots.users:,} of the users as bots, with {bots.clicks:,} clicks and {bots.visits:,} visits. "
            "`audience --list-bots` names them; not_bots overrules it."
        )
    if texts := utility.text_categories:
        precision = "" if texts.precision is None else f", with a cross-validated precision of {texts.precision:.0%}"
        notes.append(
            f"{texts.coverage:.1%} of the {texts.unlabelled_clicks:,} clicks with only an ad_text got a category from "
            f"{texts.labelled_texts:,} labelled texts{precision}."
        )
    return notes
