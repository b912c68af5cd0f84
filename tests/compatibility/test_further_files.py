"""A replay's state from a release without fingerprints accepts late and overlapping files."""

import json

import pytest

from ripplecast.core.errors import ReplayConflictError
from ripplecast.streams.config.settings import create_settings
from ripplecast.streams.replay.runner import run_replay
from support.ingest import write_files
from support.release_samples import REPLAY_OVERRIDES

SETTINGS = create_settings(**REPLAY_OVERRIDES)


def test_stored_feedback_counts_once_and_ambiguous_clicks_are_refused(samples):
    def read_events(name):
        return [json.loads(line) for line in (samples / "earlier" / name).read_text().splitlines()]

    def replay_files(name, files):
        paths = write_files(samples / name, files)
        return run_replay(paths, samples / "out", SETTINGS, state_directory=samples / "state")

    counted = json.loads((samples / "state/summary.json").read_text())["feedback"]["counted"]
    efforts, feedback = read_events("efforts.jsonl"), read_events("feedback.jsonl")
    late_response = {"effort_id": efforts[0]["effort_id"], "user_id": "late", "ts": efforts[0]["ts"] + 1}
    summary = replay_files(
        "overlap", {"efforts.jsonl": efforts[:5], "feedback.jsonl": [*feedback[:600], late_response]}
    )
    assert summary.feedback["counted"] == counted + 1
    with pytest.raises(ReplayConflictError, match="may repeat a click that release"):
        replay_files("clicks", {"clicks.jsonl": read_events("clicks.jsonl")[:50]})
