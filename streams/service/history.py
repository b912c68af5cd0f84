"""Results that need the history of all efforts."""

from functools import cached_property, partial

from ..analysis.accuracy import evaluate_forecast_groups
from ..analysis.advice import Adviser
from ..analysis.labels import build_effort_filter, compute_outcomes
from ..analysis.score import Score, compute_score
from ..config.feedback import FeedbackSettings
from ..feedback.queries.history import History, load_feedback, load_history
from ..processing.queries import ShardReader


class HistoryAnalysis:
    """The history of `shards` without single responses, and its derived results, each computed on first use.

    A score reads at most about `max_response_count` responses. With `kind`, all feedback is of that kind.
    """

    def __init__(
        self, shards: ShardReader, settings: FeedbackSettings, max_response_count: float, kind: str | None = None
    ) -> None:
        self.history: History = load_history(shards, feedback=False, kind=kind)
        self._settings = settings
        self.compute_score = partial(
            compute_score,
            self.history,
            settings,
            load_feedback=partial(load_feedback, shards, kind=kind),
            max_response_count=max_response_count,
        )

    @cached_property
    def adviser(self) -> Adviser:
        """The adviser over all efforts."""
        return Adviser(self.history, self._settings)

    @cached_property
    def score(self) -> Score:
        """The accuracy of the forecasts of all efforts."""
        return self.compute_score()

    def score_last_horizon(self, scopes: list[dict[str, str]]) -> list[Score]:
        """Return a score for each of `scopes` with only the accuracy at the last horizon, which is far cheaper."""
        history = self.history
        filters = [build_effort_filter(history, scope.get("brand_id"), scope.get("category")) for scope in scopes]
        groups = evaluate_forecast_groups(history, compute_outcomes(history), filters, history.horizons_s[-1:])
        note = "A report scores a brand or category at the last horizon only; `ripplecast serve` shows the rest."
        return [Score(accuracy=accuracy, against_svm=[], fit=None, statistics=[], notes=[note]) for accuracy in groups]
