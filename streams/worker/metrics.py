"""The worker's Prometheus metrics. Their names and labels are public."""

from collections.abc import Iterable
from functools import partial

import prometheus_client

from ..schema.rows import STREAMS

_create_counter = partial(prometheus_client.Counter, namespace="ripplecast")
_create_gauge = partial(prometheus_client.Gauge, namespace="ripplecast")

MESSAGES = _create_counter("messages", "Messages read from the input topics", ["stream"])
EVENTS = _create_counter("events", "Events processed by this worker", ["stream"])
LATE_EVENTS = _create_counter("late_events", "Events that arrived behind the watermark", ["stream"])
DEAD_LETTERS = _create_counter("dead_letters", "Events rejected")
INPUT_GAPS = _create_counter("input_gaps", "Times that an input topic lost messages before they were read", ["stream"])
FORECASTS = _create_counter("forecasts", "Forecasts published")
FAILURES = _create_counter("failures", "Failures of background jobs, which are retried", ["work"])
READY = _create_gauge("ready", "1 while /readyz succeeds")
LAG = _create_gauge("lag", "Messages of an input topic, or blocks of a journal, not yet processed", ["topic"])
WATERMARK = _create_gauge("clock_seconds", "A shard's watermark, as a Unix time", ["stream", "shard"])
SNAPSHOT_AGE = _create_gauge("snapshot_age_seconds", "Age of a shard's newest snapshot", ["stream", "shard"])
ERASURE_PENDING = _create_gauge(
    "erasure_pending", "1 while a shard's journal may still contain an erased user", ["stream", "shard"]
)
FEED_DELAY = _create_gauge("feed_delay_seconds", "Recent feedback's time from event to ingestion", ["quantile"])
WATERMARK_HOLD = _create_gauge("watermark_hold_seconds", "How long checkpoints wait for a regularly late feed")
CORRECTIONS = _create_gauge("corrections", "Corrections that the deployment has published")
RETRAININGS = _create_gauge("retrainings", "Retrainings that the deployment has completed")
RETRAINING = _create_gauge("retraining", "1 while a retraining is pending or running")
REFIT_DURATION = _create_gauge("refit_seconds", "Duration of the last network fit")
REFITTED_AT = _create_gauge("refitted_at_seconds", "When the last network fit was published, as a Unix time")
FORECAST_ERROR = _create_gauge("forecast_error", "Mean squared log error of recent forecasts, by their age", ["age_s"])
FORECAST_COVERAGE = _create_gauge("forecast_coverage", "Share of recent outcomes inside the 80% interval", ["age_s"])


def initialize_counters(job_names: Iterable[str]) -> None:
    """Export every labelled counter at 0, so that an alert on its increase sees the first increment."""
    for counter in (MESSAGES, EVENTS, LATE_EVENTS, INPUT_GAPS):
        for stream in STREAMS:
            counter.labels(stream)
    for job_name in job_names:
        FAILURES.labels(job_name)
