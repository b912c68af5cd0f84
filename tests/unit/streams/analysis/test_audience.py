"""Affinities and Equations 3.3, 3.4 and 3.6, compared with a log whose responders are known."""

import pytest
from scipy import stats

from ripplecast.core.errors import InsufficientDataError, InvalidInputError, NotFoundError
from ripplecast.core.ids import hash_name
from ripplecast.core.time import DAY_MS, HOUR_MS, MINUTE_MS
from ripplecast.streams.analysis.audience import build_responder_report
from ripplecast.streams.feedback.queries.affinity import Affinity, list_affinities
from ripplecast.streams.feedback.queries.history import load_history
from support.feedback import create_harness, make_effort, make_response, sort_by_time  # noqa: F401

WEEK_S = 604_800


@pytest.fixture(scope="module")
def harness(create_harness):  # noqa: F811
    """Each of 8 users responds twice to half of the 10 finished efforts of acme. u0 also responds to two others."""
    events = [make_effort("b", 0, "bolt"), make_effort("silent", 0, "cove"), make_effort("live", 19 * DAY_MS)]
    events += [make_response("b", 1, "u0", text="nice, but awful"), make_response("live", 19 * DAY_MS, "u0")]
    events += [make_response("b", 2, text="great"), make_response("b", 3, text="a table"), make_response("b", 4)]
    for index in range(10):
        events.append(make_effort(f"e{index}", index * HOUR_MS))
        for user in range(index % 2, 8, 2):
            events += [make_response(f"e{index}", index * HOUR_MS + n * MINUTE_MS, f"u{user}") for n in (1 + user, 30)]
    return create_harness().replay_events(sort_by_time(events), until_ms=20 * DAY_MS)


def test_feedback_has_word_flags(harness):
    feedback = load_history(harness.shard_reader, effort_id="b").feedback.sort("delay_ms")
    expected = [(-1, True, True), (1, True, False), (0, False, False), (None, None, None)]
    assert feedback["sentiment", "positive_words", "negative_words"].rows() == expected


def test_equations_match_the_binomial_distribution(harness):
    report = build_responder_report(harness.shard_reader, "acme", 3, None, WEEK_S)
    assert (report.audience, report.expected) == (8, pytest.approx(4))
    assert (report.at_least, report.at_most) == pytest.approx((stats.binom.sf(2, 8, 0.5), stats.binom.cdf(3, 8, 0.5)))
    at_mean_time = build_responder_report(harness.shard_reader, "acme", 3, round(report.time_mean_s), WEEK_S)
    assert at_mean_time.expected == pytest.approx(2.5, abs=0.01)
    assert build_responder_report(harness.shard_reader, "acme", 9, None, WEEK_S).time_mean_s is None


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (("unknown", None, None), NotFoundError),
        (("cove", None, None), InsufficientDataError),
        (("acme", -1, None), InvalidInputError),
        (("acme", 1, WEEK_S + 1), InvalidInputError),
    ],
)
def test_invalid_requests_are_refused(harness, arguments, error):
    with pytest.raises(error):
        build_responder_report(harness.shard_reader, *arguments, WEEK_S)


def test_affinities_cover_finished_efforts_and_are_erased(harness):
    assert list_affinities(harness.shard_reader, "u0") == [Affinity("acme", 10, 5, 0.5), Affinity("bolt", 1, 1, 1)]
    harness.erase_user(hash_name("u0"))
    assert list_affinities(harness.shard_reader, "u0") == list_affinities(harness.shard_reader, "unknown") == []
