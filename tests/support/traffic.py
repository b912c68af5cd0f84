"""Seeded synthetic events of all three streams, and assertions that the workers counted each exactly once."""

import random
from collections import defaultdict
from datetime import datetime

import polars as pl

from ripplecast.streams.processing.status import get_stream_status
from support import feedback_oracle, network_oracle
from support.commands import wait_until

CHECKPOINT_AGES_S = (0, 600, 3600, 28_800, 86_400, 172_800, 604_800)
_START_S = 1_704_067_200
_DUPLICATE_PROBABILITY = 0.1
_FINAL_EFFORT_ID = "last"


class TrafficGenerator:
    """Generates `(stream, event)` pairs, and keeps each unique event for the oracles.

    The samples in tests/compatibility were recorded from this sequence of random draws, so it must not change.
    """

    def __init__(self, seed=0):
        self._random = random.Random(seed)
        self.time_s = _START_S
        self.unique_events = {"visits": [], "clicks": [], "feedback": []}
        self._efforts = []

    def generate_events(self, count=1500):
        """Return `count` events in time order, and duplicates of some.

        They start one hour after the previous batch, so an idle worker's watermark cannot have passed them.
        """
        self.time_s += 3600
        events = []
        for _ in range(count):
            self.time_s += self._random.choice([0, 1, 30, 200])
            stream, event = self._generate_event()
            self.unique_events[stream].append(event)
            events.append((stream, event))
            if self._random.random() < _DUPLICATE_PROBABILITY:
                event["event_id"] = f"{stream}-{len(self.unique_events[stream])}"
                events.append((stream, event))
        return events

    def generate_final_events(self):
        """Return an effort and a response that are later than the last horizon of every other effort."""
        self.time_s += 8 * 86_400
        fields = {"effort_id": _FINAL_EFFORT_ID, "brand_id": "b0", "ts": self.time_s * 1000}
        events = [{**fields, "type": "effort"}, {**fields, "type": "feedback"}]
        self.unique_events["feedback"] += events
        return [("feedback", event) for event in events]

    def compute_checkpoint_counts(self):
        """Return the expected response count for each `(effort_id, age_s)`, without the final effort."""
        response_times = defaultdict(list)
        for event in self.unique_events["feedback"]:
            if event["type"] == "feedback":
                response_times[event["effort_id"]].append(event["ts"])
        return {
            (effort["effort_id"], age_s): sum(
                time_ms <= effort["ts"] + age_s * 1000 for time_ms in response_times[effort["effort_id"]]
            )
            for effort in self._efforts
            for age_s in CHECKPOINT_AGES_S
        }

    def _generate_event(self):
        rng, time_ms = self._random, self.time_s * 1000
        common = {"user_id": f"u{int(rng.paretovariate(0.5)) % 300}", "ts": time_ms}
        draw = rng.random()
        if draw < 0.3:
            return "visits", {**common, "network": rng.choice("ab"), "page": f"p{rng.randrange(200)}"}
        if draw < 0.6:
            return "clicks", {**common, "category": f"c{rng.randrange(5)}"}
        if draw < 0.63 or not self._efforts:
            effort = {"effort_id": f"e{len(self._efforts)}", "brand_id": f"b{rng.randrange(6)}", "ts": time_ms}
            self._efforts.append(effort)
            return "feedback", {"type": "effort", **effort}
        return "feedback", {"type": "feedback", **rng.choice(self._efforts[-8:]), **common}


def write_log(directory, events, suffix="jsonl"):
    """Write `events` to a new `directory`, one file per event kind, and return the directory."""
    directory.mkdir()
    events_by_file = defaultdict(list)
    for stream, event in events:
        events_by_file["efforts" if event.get("type") == "effort" else stream].append(event)
    for name, file_events in events_by_file.items():
        frame = pl.DataFrame(file_events, infer_schema_length=None).drop("type", strict=False)
        getattr(frame, f"write_{suffix.replace('jsonl', 'ndjson')}")(directory / f"{name}.{suffix}")
    return directory


def assert_tables_match_oracle(shard_reader, traffic):
    """Assert that the event counts and the stored tables are those of the unique events of `traffic`."""
    events = traffic.unique_events
    event_counts = {stream: get_stream_status(shard_reader, stream)["events"] for stream in events}
    assert event_counts == {stream: len(stream_events) for stream, stream_events in events.items()}
    expected = network_oracle.compute_expected_tables(events["visits"], events["clicks"])
    assert network_oracle.read_stored_tables(shard_reader) == expected
    expected = feedback_oracle.compute_expected_tables(events["feedback"])
    assert feedback_oracle.read_stored_tables(shard_reader) == expected


def assert_exactly_once(worker, traffic):
    """Send the final events, then apply `assert_final_results` and return its count."""
    worker.deployment.send_events(traffic.generate_final_events())
    return assert_final_results(worker, traffic)


def assert_final_results(worker, traffic):
    """Compare every table and checkpoint with the oracles, and return the number of redelivered forecasts."""
    worker.deployment.wait_until_processed()
    worker.wait_until_ready()
    wait_for_watermark(worker, traffic.time_s)
    worker.query_when_available(lambda shard_reader: assert_tables_match_oracle(shard_reader, traffic))
    messages, unique_messages = worker.deployment.read_messages("forecasts"), {}
    for message in messages:
        assert unique_messages.setdefault((message["effort_id"], message["sequence"]), message) == message
    finished = (message for message in unique_messages.values() if message["effort_id"] != _FINAL_EFFORT_ID)
    assert extract_checkpoint_counts(finished) == traffic.compute_checkpoint_counts()
    return len(messages) - len(unique_messages)


def extract_checkpoint_counts(messages):
    """Return the observed count for each `(effort_id, age_s)` among the checkpoint forecasts in `messages`."""
    checkpoints = [message for message in messages if message["trigger"] == "checkpoint"]
    counts = {(message["effort_id"], message["age_s"]): message["observed"] for message in checkpoints}
    assert len(counts) == len(checkpoints), "a checkpoint was published under two sequence numbers"
    return counts


def wait_for_watermark(worker, time_s):
    """Block until the watermark of the feedback stream reaches `time_s`, in Unix seconds."""

    def has_reached_time():
        watermark = worker.query_when_available(lambda reader: get_stream_status(reader, "feedback"))["clock"]
        return watermark and datetime.fromisoformat(watermark).timestamp() >= time_s

    wait_until(has_reached_time)
