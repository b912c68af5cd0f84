"""Detects topics that were deleted or reconfigured while the worker runs."""

import logging
import time

from kafka.errors import (
    ClusterAuthorizationFailedError,
    KafkaError,
    PolicyViolationError,
    TopicAuthorizationFailedError,
)

from ..kafka.topics import build_alerts_topic_spec, build_topic_specs
from .context import WorkerContext

logger = logging.getLogger(__name__)

_CONFIG_CHECK_INTERVAL_S = 60


class TopicWatcher:
    """Recreates a deleted output topic where `create_topics` allows it, and reports what it cannot repair."""

    def __init__(self, context: WorkerContext) -> None:
        self._context, names = context, context.names
        specs = build_topic_specs(context.settings)
        output_names = {names.forecasts, names.utility, names.dead_letters}
        self._outputs = [topic for topic in specs if topic.name in output_names]
        self._configured = [topic for topic in specs if topic.role in ("journal", "control")]
        self._required_names = sorted({*names.list_input_names(), *output_names, names.control})
        self._config_checked_at = time.monotonic()
        self.problems: list[str] = []
        """The missing topics, without which the worker is not ready."""
        self._config_notes: list[str] = []
        self._check_alerts_topic()

    @property
    def notes(self) -> list[str]:
        """The differences from the configuration that a worker requires at start-up, and why no alerts are sent."""
        producer = self._context.producer
        alerts_problem = producer.alerts_topic_problem or producer.alerts_send_problem
        return [*self._config_notes, *([alerts_problem] if alerts_problem else [])]

    def check_topics(self) -> None:
        """Update `problems` and `notes`. Blocking."""
        admin, settings = self._context.admin, self._context.settings
        existing = admin.describe_topics(self._required_names)
        problems = [f"the topic {name} does not exist" for name in self._required_names if name not in existing]
        _log_new_messages(problems, self.problems)
        self.problems = problems
        if settings.create_topics and any(topic.name not in existing for topic in self._outputs):
            try:
                admin.create_missing_topics(self._outputs, settings.replication)
            except KafkaError as error:
                logger.error("cannot recreate an output topic: %s", error)
        if time.monotonic() - self._config_checked_at > _CONFIG_CHECK_INTERVAL_S:
            notes = admin.find_topic_mismatches(self._configured)
            _log_new_messages(notes, self._config_notes)
            self._config_notes, self._config_checked_at = notes, time.monotonic()
        self._check_alerts_topic()

    def _check_alerts_topic(self) -> None:
        """Create the alerts topic where that is allowed, and tell the producer whether it is available."""
        admin, settings, producer = self._context.admin, self._context.settings, self._context.producer
        topic, reason = build_alerts_topic_spec(settings), None
        try:
            if settings.create_topics:
                admin.create_missing_topics([topic], settings.replication)
            elif not admin.describe_topics([topic.name]):
                reason = "does not exist"
        except TopicAuthorizationFailedError, ClusterAuthorizationFailedError, PolicyViolationError:
            reason = "does not exist, or this worker lacks the permission for it"
        problem = reason and f"alerts are not sent: the topic {topic.name} {reason}; see `ripplecast topics`"
        if problem and problem != producer.alerts_topic_problem:
            logger.warning("%s", problem)
        producer.alerts_topic_problem = problem


def _log_new_messages(messages: list[str], previous_messages: list[str]) -> None:
    for message in messages:
        if message not in previous_messages:
            logger.error("%s", message)
