"""The terminal view of a fit of the network weights."""

from typing import TYPE_CHECKING

from ..output import print_line, print_table
from .audiences import format_backtest_summary

if TYPE_CHECKING:
    from ...streams.schema.utility import CategoryFit, NetworkGain, Overall, Utility

_MAX_AD_SETS = 12
_MAX_NETWORKS = 3


def print_utility(utility: Utility) -> None:
    """Print the periods, networks, weights and notes of `utility`."""
    print_table(
        "Periods",
        ("period", "from", "until", "rows", "used", "users"),
        (
            (
                period.name,
                _format_date(period.since),
                _format_date(period.until),
                period.rows,
                period.usable,
                period.users,
            )
            for period in utility.checks.periods
        ),
    )
    if utility.overall:
        _print_networks(utility, utility.overall)
        _print_weights(utility, utility.overall)
        print_line(_format_conclusion(utility.overall))
    if utility.backtest:
        print_line(format_backtest_summary(utility.backtest))
    for note in utility.notes:
        print_line(note)


def _print_networks(utility: Utility, overall: Overall) -> None:
    totals = overall.networks
    print_table(
        f"Networks, with their verdicts by {utility.ad_set} (~ from a sample)",
        ("network", "users", "edges", "mean weight", "helps", "no evidence", "too little data"),
        (
            (
                network.name,
                network.users,
                f"{'~' * network.sampled}{network.edges:,}",
                f"{(total := totals[network.name]).mean_weight:.2f}",
                total.helps,
                total.no_evidence,
                total.too_little_data,
            )
            for network in sorted(utility.networks, key=lambda network: -totals[network.name].mean_weight)
        ),
    )


def _print_weights(utility: Utility, overall: Overall) -> None:
    networks = sorted(overall.networks, key=lambda name: -overall.networks[name].mean_weight)[:_MAX_NETWORKS]
    fits = sorted(utility.categories, key=lambda fit: -fit.clicks)[:_MAX_AD_SETS]
    total_count = len(utility.categories)
    selection = f", the {len(fits)} most clicked of {total_count:,}" if len(fits) < total_count else ""
    print_table(
        f"Weights by {utility.ad_set}{selection} (test error saved, with its 95% interval, where a network helps)",
        (utility.ad_set, "own", "population", *networks),
        (_format_weights(fit, networks) for fit in fits),
    )


def _format_weights(fit: CategoryFit, networks: list[str]) -> list[str]:
    cells = [f"{fit.weights.networks[name]:.2f} {_format_verdict(fit.networks[name])}" for name in networks]
    return [fit.category, f"{fit.weights.own:.2f}", f"{fit.weights.population:.2f}", *cells]


def _format_verdict(network: NetworkGain) -> str:
    if network.verdict == "helps":
        return f"{network.gain:.1%} ({100 * network.gain_low:.1f}–{100 * network.gain_high:.1f})"
    return f"redundant ({network.gain_alone:.1%} alone)" if network.redundant else network.verdict


def _format_conclusion(overall: Overall) -> str:
    if overall.mean_error_ratio is None or overall.p_value is None:
        return f"Test error: {overall.test_error:.4g} with networks, {overall.test_error_without_networks:.4g} without."
    return (
        f"With networks, the test error is on average {overall.mean_error_ratio:.3f} of that without "
        f"(r_c; p = {overall.p_value:.2g} that chance alone gives so low a mean)."
    )


def _format_date(timestamp: str) -> str:
    return timestamp.removesuffix("T00:00:00Z")
