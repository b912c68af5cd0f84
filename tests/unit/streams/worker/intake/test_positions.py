import pytest

from ripplecast.state.tables.journal import JournalState
from ripplecast.streams.kafka.admin import NO_TOPIC_ID
from ripplecast.streams.worker.intake.positions import (
    SourcePosition,
    choose_resume_point,
    choose_stored_position,
    detect_truncation,
)


@pytest.mark.parametrize("offset", [10, 15, 20])
def test_committed_position_within_log_is_kept(offset):
    assert choose_resume_point(SourcePosition(offset, "id"), "id", 10, 20) == ((offset, "id"), None)


@pytest.mark.parametrize(
    ("committed", "expected_position", "expected_message"),
    [
        ((15, "old"), (10, "id"), "deleted and made again"),
        ((5, "id"), (10, "id"), "offsets 5 to 9"),
        ((25, "id"), (20, "id@25"), "truncated"),
    ],
)
def test_invalid_position_is_replaced_and_reported(committed, expected_position, expected_message):
    position, data_loss = choose_resume_point(SourcePosition(*committed), "id", 10, 20)
    assert position == expected_position
    assert expected_message in data_loss


@pytest.mark.parametrize(("source_id", "topic_id"), [(NO_TOPIC_ID, NO_TOPIC_ID), (NO_TOPIC_ID, "id"), ("id@9", "id")])
def test_position_survives_missing_topic_ids_and_earlier_truncations(source_id, topic_id):
    assert choose_resume_point(SourcePosition(15, source_id), topic_id, 10, 20) == ((15, source_id), None)


@pytest.mark.parametrize(("stored", "expected"), [((30, "id"), (30, "id")), ((20, "id"), None), ((30, "old"), None)])
def test_shard_ahead_of_the_input_overrides_the_commit(stored, expected):
    committed = SourcePosition(15, "id")
    assert detect_truncation(committed, [JournalState(source_positions={0: stored})], 0, 20) == (expected or committed)


@pytest.mark.parametrize(
    ("stored", "initial", "expected"),
    [((7, "id"), (3, "id"), (7, "id")), ((7, "other"), (3, "id"), (3, "id")), ((7, "old"), (3, "old"), (7, "old"))],
    ids=["same topic", "another topic", "recreated topic"],
)
def test_stored_position_applies_only_to_its_own_topic(stored, initial, expected):
    state = JournalState(source_positions={0: stored})
    assert choose_stored_position(state, 0, SourcePosition(*initial), "id") == expected
