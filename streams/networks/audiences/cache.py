"""Shares one `AudienceScorer` between requests, and replaces it when the events or the fit have changed."""

import logging
import threading
import time

from ....core.errors import RipplecastError
from ...config.networks import NetworkSettings
from ...processing.queries import ShardReader
from ...processing.status import get_stream_status
from ..shard_queries import get_fit_version
from .scorer import AudienceScorer

logger = logging.getLogger(__name__)

_MIN_REFRESH_INTERVAL_S = 1
_REFRESH_INTERVAL_RATIO = 20  # to the time that loading took, which bounds its share of a core
_MAX_BLOCKING_LOAD_S = 0.1


class ScorerCache:
    """The scorer of `reader`, loaded on first use. Thread-safe."""

    def __init__(self, reader: ShardReader, settings: NetworkSettings) -> None:
        self._reader, self._settings = reader, settings
        self._lock = threading.Lock()
        self._scorer: AudienceScorer | None = None
        self._version: tuple[object, ...] = ()
        self._load_duration_s = self._checked_at = 0.0

    def get_current_scorer(self) -> AudienceScorer:
        """Return a scorer that has every event processed so far. It blocks while one is loaded."""
        with self._lock:
            started_at = time.monotonic()
            event_counts = (get_stream_status(self._reader, stream)["events"] for stream in ("visits", "clicks"))
            version = (*event_counts, self._reader.query_shard(0, get_fit_version))
            if self._scorer is None or version != self._version:
                self._scorer, self._version = AudienceScorer(self._reader, self._settings), version
                self._load_duration_s = time.monotonic() - started_at
            self._checked_at = time.monotonic()
            return self._scorer

    def get_recent_scorer(self) -> AudienceScorer:
        """Return the loaded scorer at once. A refresh that is due, and may be slow, runs in the background."""
        if (scorer := self._scorer) is None:
            return self.get_current_scorer()
        interval_s = max(_REFRESH_INTERVAL_RATIO * self._load_duration_s, _MIN_REFRESH_INTERVAL_S)
        if time.monotonic() - self._checked_at > interval_s and not self._lock.locked():
            self._checked_at = time.monotonic()
            thread = threading.Thread(target=self._refresh_scorer, name="scorer-refresh", daemon=True)
            thread.start()
            if self._load_duration_s < _MAX_BLOCKING_LOAD_S:
                thread.join(2 * _MAX_BLOCKING_LOAD_S)
        return self._scorer or scorer

    def _refresh_scorer(self) -> None:
        try:
            self.get_current_scorer()
        except RipplecastError as error:
            logger.warning("refreshing the scores failed, and will be retried: %s", error)
