"""Which events are the same, which conflict, and what a retraction removes."""

import numpy as np
import pytest

from ripplecast.core.errors import NotFoundError
from ripplecast.core.time import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS
from ripplecast.streams.feedback.queries.efforts import get_effort_report
from support.delivery import open_journal_harness
from support.feedback import make_effort, make_response
from support.feedback_oracle import compute_expected_tables, read_stored_tables


@pytest.fixture
def harness(tmp_path):
    with open_journal_harness(tmp_path) as harness:
        yield harness


def get_observed(harness, effort_id="e"):
    return get_effort_report(harness.shard_reader, effort_id).observed


def test_event_id_is_unique_within_its_effort_and_kind(harness):
    events = [make_effort("e", 0), make_effort("other", 0), make_response("other", 1, event_id="7", kind="like")]
    events += [make_response("e", 1, event_id="7", kind=kind) for kind in ("like", "comment", "Like")]
    for now_ms in (SECOND_MS, 2 * SECOND_MS):
        harness.process_block(events, now_ms)
    assert (get_observed(harness), get_observed(harness, "other")) == (2, 1)


def test_stored_response_counts_once_after_its_event_id_has_expired(harness):
    events = [make_effort("e", 0), make_response("e", 1, "u", event_id="7")]
    harness.process_block(events, SECOND_MS)
    for day in (1, 10, 20):
        harness.process_block([], day * DAY_MS)
        harness.shard.apply_retention(0)
        harness.shard.commit()
    harness.process_block(events, 21 * DAY_MS)
    assert (get_observed(harness), harness.shard.record.duplicate_count) == (1, 0)


@pytest.mark.parametrize("update_ms", [0, HOUR_MS])
def test_update_of_fans_keeps_incomplete(harness, update_ms):
    harness.process_block([make_effort("e", 0), make_effort("e", update_ms, incomplete=True)], HOUR_MS)
    harness.process_block([make_effort("e", 2 * update_ms, fans=50)], 2 * HOUR_MS)
    report = get_effort_report(harness.shard_reader, "e")
    assert (report.incomplete, report.fans) == (True, 50)


@pytest.mark.parametrize("batch_size", [1, 5])
def test_effort_id_of_another_brand_is_rejected_with_its_feedback(harness, batch_size):
    events = [make_effort("p1", 0, "acme", text="first"), make_effort("p1", 1, "bolt", text="second", original=b"post")]
    events += [make_response("p1", 2, brand_id=brand, original=b"comment") for brand in ("acme", "bolt", None)]
    for start in range(0, len(events), batch_size):
        harness.process_block(events[start : start + batch_size], SECOND_MS + start)
    report = get_effort_report(harness.shard_reader, "p1")
    assert (report.brand_id, report.text, report.observed) == ("acme", "first", 2)
    assert sorted(reject["original"] for reject in harness.rejects) == [b"comment", b"post"]
    assert all("belongs to brand 'acme', not to 'bolt'" in reject["reason"] for reject in harness.rejects)


def test_retraction_removes_only_its_kind_and_a_reaction_can_be_added_again(harness):
    like = {"event_id": "7", "kind": "like"}
    steps = [
        [make_effort("e", 0), make_response("e", 1, "u", **like), make_response("e", 1, event_id="7", kind="comment")],
        [make_response("e", HOUR_MS, deleted=True, **like)],
        [make_response("e", 1, "u", **like)],
        [make_response("e", 3 * HOUR_MS, "u", **like)] * 2,
        [make_response("e", 4 * HOUR_MS, event_id="7", deleted=True)],
    ]
    counts = []
    for index, events in enumerate(steps):
        harness.deliver_events(events, index * HOUR_MS + 2 * SECOND_MS)
        counts.append(harness.messages[-1]["observed"])
    assert counts == [2, 1, 1, 2, 0]


def test_retractions_from_a_large_effort_leave_the_tables_of_the_rest(harness):
    rng = np.random.default_rng(0)
    responses = [make_response("e", n, f"u{rng.integers(150)}" if n % 5 else None, event_id=str(n)) for n in range(500)]
    harness.process_block([make_effort("e", 0), *responses], SECOND_MS)
    for index, removed_count in enumerate([1, 30, 300], 1):
        removed, responses = responses[:removed_count], responses[removed_count:]
        harness.deliver_events([event | {"deleted": True} for event in removed], index * MINUTE_MS)
        assert read_stored_tables(harness.shard_reader) == compute_expected_tables([make_effort("e", 0), *responses])
    report = get_effort_report(harness.shard_reader, "e")
    assert (report.observed, report.responders) == (169, len({event["user_id"] for event in responses} - {None}))


def test_deleted_effort_gets_a_last_message_and_stays_deleted(harness):
    events = [make_effort("e", 0), make_response("e", 1, "u")]
    harness.process_block(events, SECOND_MS)
    *_, last = harness.deliver_events([make_effort("e", HOUR_MS, deleted=True)], HOUR_MS)
    assert (last["trigger"], last["final"], last["deleted"], last["observed"]) == ("correction", True, True, 0)
    assert harness.deliver_events(events, 10 * DAY_MS) == []
    assert read_stored_tables(harness.shard_reader) == compute_expected_tables([])
    assert not list(harness.shard.store.scan(b"effort/"))
    with pytest.raises(NotFoundError):
        get_observed(harness)
