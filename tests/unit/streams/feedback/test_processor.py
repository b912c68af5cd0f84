"""The feedback tables equal the oracle's for any order of events, and after erasure and retention."""

import math
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from ripplecast.core.ids import hash_name
from ripplecast.core.time import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS
from ripplecast.streams.feedback.queries.efforts import get_effort_report
from ripplecast.streams.feedback.queries.history import load_history
from ripplecast.streams.feedback.queries.statistics import get_feedback_counters, get_orphan_rejects
from ripplecast.streams.feedback.queries.users import get_user_reactions
from ripplecast.streams.processing.processor import TimeContext
from support.feedback import START_MS, FeedbackHarness, generate_events, make_effort, make_response
from support.feedback_oracle import compute_expected_tables, read_stored_tables
from support.processing import build_rows

EFFORT_IDS = st.sampled_from("abc")
OFFSETS_MS = st.sampled_from(
    [0, 1, 999, MINUTE_MS, 10 * MINUTE_MS, 10 * MINUTE_MS + 1, HOUR_MS, DAY_MS, 7 * DAY_MS, 7 * DAY_MS + 1, 8 * DAY_MS]
)
EVENTS = st.builds(make_effort, EFFORT_IDS, OFFSETS_MS) | st.builds(
    make_response, EFFORT_IDS, OFFSETS_MS, st.sampled_from([None, "u", "v"])
)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.lists(EVENTS, max_size=8), OFFSETS_MS, st.booleans()), max_size=6), st.booleans())
def test_tables_match_oracle_for_late_reordered_and_resent_events(batches, is_live):
    with tempfile.TemporaryDirectory() as directory:
        harness, watermark_ms = FeedbackHarness(Path(directory)), -1
        with harness.store:
            for index, (batch, offset_ms, restart) in enumerate(batches):
                watermark_ms = max(watermark_ms, offset_ms)
                harness.process_batch(batch, watermark_ms, index * 60 if is_live else None)
                if restart:
                    harness.restart()
            harness.process_batch([], 30 * DAY_MS)
            expected = compute_expected_tables([event for batch, _, _ in batches for event in batch])
            assert read_stored_tables(harness.shard_reader) == expected
            for effort_id, feedback in expected["feedback"].items():
                for horizon in get_effort_report(harness.shard_reader, effort_id).forecast.horizons:
                    assert horizon.estimate == sum(
                        delay_ms <= horizon.horizon_s * 1000 for _, delay_ms in feedback.elements()
                    )
                published = [message for message in harness.messages if message["effort_id"] == effort_id]
                assert [message["sequence"] for message in published] == list(range(len(published)))
                assert sum(message["trigger"] == "checkpoint" for message in published) == 7


def test_tables_match_oracle_across_page_splits(create_harness):
    rng, harness = np.random.default_rng(1), create_harness()
    events = [make_effort("large", 0)]
    for offset_ms, user in zip(rng.integers(-HOUR_MS, DAY_MS, 6000), rng.zipf(1.1, 6000) % 2500, strict=True):
        events.append(make_response("large", int(offset_ms), f"u{user}" if user % 5 else None))
    for start, stop in zip(boundaries := [0, 2, 31, 32, 33, 70, 700, 701, 5000], [*boundaries[1:], None], strict=True):
        harness.process_batch(events[start:stop], 2 * DAY_MS)
    assert read_stored_tables(harness.shard_reader) == compute_expected_tables(events)


def test_user_fit_is_maximum_likelihood_gamma(create_harness):
    delays_s = np.random.default_rng(2).gamma(0.7, 5000, 60).round() + 1
    events = [make_effort(f"e{index}", 0) for index in range(60)] + [
        make_response(f"e{index}", int(delay_s) * SECOND_MS, "u") for index, delay_s in enumerate(delays_s)
    ]
    harness = create_harness()
    harness.process_batch(
        [*events, make_response("e0", 6 * DAY_MS, "u"), make_response("e0", MINUTE_MS, "once")], 7 * DAY_MS
    )
    reactions = get_user_reactions(harness.shard_reader, "u")
    shape, _, scale = stats.gamma.fit(delays_s, floc=0)
    assert (reactions.n, reactions.sum_s) == (60, delays_s.sum())
    assert reactions.sum_log_s == pytest.approx(sum(map(math.log, delays_s)), rel=1e-9)
    assert (reactions.fit.shape, reactions.fit.scale_s) == pytest.approx((shape, scale), rel=1e-6)
    single = get_user_reactions(harness.shard_reader, "once")
    assert single.fit is None
    assert 60 < single.shrunk_fit.shape * single.shrunk_fit.scale_s < delays_s.mean()
    assert get_user_reactions(harness.shard_reader, "unknown") is None


def test_resent_effort_updates_metadata(create_harness):
    harness = create_harness()
    harness.process_batch(
        [make_effort("e", 0, text="old", kind="photo"), make_effort("e", HOUR_MS, text="new")], DAY_MS
    )
    report = get_effort_report(harness.shard_reader, "e")
    assert (report.ts, report.text, report.kind) == (START_MS, "new", "photo")
    assert [message["age_s"] for message in harness.messages] == [0, 600, 3600, 28800, 86400]
    assert get_feedback_counters(harness.shard_reader).items() >= {"efforts": 1, "efforts_sent_again": 1}.items()


def test_worker_merges_versions_in_arrival_order(create_harness):
    harness = create_harness()
    for ingestion_time_ms, version in enumerate([{"text": "zebra", "kind": "photo"}, {"text": "aardvark"}]):
        harness.process_batch([make_effort("e", 0, **version)], HOUR_MS, ingestion_time_ms)
    report = get_effort_report(harness.shard_reader, "e")
    assert (report.text, report.kind) == ("aardvark", "photo")


def test_settings_filter_counted_feedback(create_harness):
    events = [make_effort("e", 0), make_response("e", 1, "u", kind="Comment"), make_response("e", 2, "u", kind="like")]
    events += [make_response("e", 3, "acme", kind="comment"), make_response("e", 4, "v")]
    settings_cases = [
        {},
        {"feedback_kinds": "comment"},
        {"own_replies": False},
        {"feedback_kinds": "comment", "own_replies": False},
    ]
    messages = [create_harness(**overrides).process_batch(events, HOUR_MS)[-1] for overrides in settings_cases]
    assert [message["observed"] for message in messages] == [4, 2, 3, 1]


def test_orphans_expire_after_thirty_days_of_ingestion_time(create_harness):
    harness = create_harness()
    orphan = make_response("lost", 0, "u", source="topic", partition=1, position=5, original=b"{bytes}")
    harness.process_batch([orphan, make_response("later", 0, "u")], 0, ingestion_time_ms=0)
    harness.process_batch([make_effort("later", 90 * DAY_MS)], 90 * DAY_MS, ingestion_time_ms=MINUTE_MS)
    harness.process_batch([], 91 * DAY_MS, ingestion_time_ms=29 * DAY_MS)
    assert (harness.messages[0]["observed"], harness.rejects) == (1, [])
    assert get_orphan_rejects(harness.shard_reader)["original"].to_list() == [b"{bytes}"]
    harness.process_batch([], 92 * DAY_MS, ingestion_time_ms=30 * DAY_MS)
    reason = "effort_id: no effort 'lost' came within 30 days"
    assert harness.rejects == [
        {"source": "topic", "partition": 1, "position": 5, "reason": reason, "original": b"{bytes}"}
    ]
    assert not list(harness.store.scan(b"orphan/"))


def test_erasure_removes_user_id_and_preserves_counts(create_harness):
    events = [*generate_events(40, day_count=5), make_response("unknown", DAY_MS, "u1", original=b"by u1")]
    harness = create_harness()
    harness.process_batch(events, 3 * DAY_MS)
    assert get_user_reactions(harness.shard_reader, "u1")
    harness.erase_user(hash_name("u1"))
    identifiers = (hash_name("u1").to_bytes(8, "little"), hash_name("u1").to_bytes(8, "big"), b"by u1")
    assert not any(identifier in key + value for key, value in harness.store.scan(b"") for identifier in identifiers)
    harness.process_batch([], 20 * DAY_MS)
    assert read_stored_tables(harness.shard_reader) == compute_expected_tables(
        [event | {"user_id": None} if event.get("user_id") == "u1" else event for event in events]
    )


def test_erasure_and_retention_can_share_a_commit_with_a_batch(create_harness):
    old = [make_effort("old", 0), make_response("old", 1, "w")]
    new = [make_effort("e", 20 * DAY_MS), make_response("e", 20 * DAY_MS + 1, "w")]
    buffered = [make_response(effort_id, 20 * DAY_MS + 9, user) for effort_id in ("e", "unknown") for user in "uv"]
    harness = create_harness(effort_retention_days=1)
    harness.process_batch(old + new + buffered, 20 * DAY_MS)
    for user in "uv":
        harness.processor.erase_user(hash_name(user))
    harness.processor.process_batch(
        build_rows("feedback", [make_effort("unknown", 20 * DAY_MS)]), TimeContext(START_MS + 21 * DAY_MS)
    )
    harness.apply_retention(21 * DAY_MS)
    assert read_stored_tables(harness.shard_reader)["feedback"] == {
        "e": {(hash_name("w"), 1): 1, (0, 9): 2},
        "unknown": {(0, 9): 2},
    }
    assert get_user_reactions(harness.shard_reader, "w").n == 2


def test_retention_keeps_only_model_and_recent_efforts(create_harness):
    harness = create_harness(effort_retention_days=10).replay_events(
        generate_events(40, day_count=5), until_ms=13 * DAY_MS
    )
    harness.apply_retention(13 * DAY_MS)
    assert load_history(harness.shard_reader).efforts.height == 40
    recent = [make_effort("new", 30 * DAY_MS, "new-brand"), make_response("new", 30 * DAY_MS + 5, "u")]
    harness.process_batch(recent, 31 * DAY_MS)
    harness.apply_retention(31 * DAY_MS)
    actual, expected = read_stored_tables(harness.shard_reader), compute_expected_tables(recent)
    assert actual["feedback"] == expected["feedback"]
    assert actual["user_sums"] == expected["user_sums"]
    key_counts = {
        prefix: len(list(harness.store.scan(prefix))) for prefix in (b"user/", b"trend/", b"responses/", b"effort/")
    }
    assert key_counts == {b"user/": 1, b"trend/": 3, b"responses/": 1, b"effort/": 6 + 5}
