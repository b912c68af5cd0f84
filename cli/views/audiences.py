"""The terminal view of the audiences' backtest."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..output import print_line, print_table

if TYPE_CHECKING:
    from ...models.networks.ranking.results import Backtest

_POPULATION_TITLES = {"all": "All users", "prospects": "Prospects"}


def print_backtest(backtest: Backtest, populations: Sequence[str]) -> None:
    """Print the results of `backtest` for `populations`, then the networks' contributions and the calibration."""
    sample = ", estimated from a sample" if backtest.sampled else ""
    print_line(
        f"Audiences made at {backtest.since} of {backtest.users:,} users, judged until {backtest.until}{sample}."
    )
    for name in populations:
        if not (population := backtest.populations.get(name)):
            print_line(f"{_POPULATION_TITLES[name]}: nobody clicked.")
            continue
        results = population.methods.values()
        rows = [
            [f"top {size:,}", *(f"{result.reach[index]:.1%}" for result in results)]
            for index, size in enumerate(population.sizes)
        ]
        print_table(
            f"{_POPULATION_TITLES[name]}: the share of {population.clickers:,} clickers reached",
            ["audience in each category", *population.methods],
            [*rows, ["average precision", *(f"{result.average_precision:.4f}" for result in results)]],
        )
    if backtest.networks:
        gains = [(network.network, f"{network.gain:+.1%}") for network in backtest.networks]
        print_table("What each network's walk adds", ["network", "average precision"], gains)
    bins = [(row.decile, round(row.predicted), round(row.actual)) for row in backtest.calibration]
    print_table("Clicks by decile of score", ["decile", "predicted", "actual"], bins)


def format_backtest_summary(backtest: Backtest) -> str:
    """Return one line that compares the ranker with targeting past clickers."""
    ranker, baseline = (backtest.populations["all"].methods[name] for name in ("ranker", "past clickers"))
    return (
        f"In a backtest, the audiences' average precision is {ranker.average_precision:.3f}, and that of past clickers "
        f"{baseline.average_precision:.3f} (audience --evaluate)."
    )


def list_reach_rows(backtest: Backtest) -> list[dict[str, object]]:
    """Return a row for each population, method and audience size of `backtest`."""
    return [
        {
            "population": name,
            "method": method,
            "size": size,
            "reach": reach,
            "average_precision": result.average_precision,
        }
        for name, population in backtest.populations.items()
        for method, result in population.methods.items()
        for size, reach in zip(population.sizes, result.reach, strict=True)
    ]
