"""Shares the result of an expensive query between threads."""

import math
import threading
import time
from collections.abc import Callable

from cachetools import TLRUCache

# A result lives this many times as long as it took to compute, so polling it costs at most 2.5% of a core.
_TTL_TO_COST_RATIO = 40
_KEY = "result"


class ResultCache[T]:
    """Caches `load()` for a time proportional to its CPU cost, from `min_ttl_s` to `max_ttl_s` (may be infinite)."""

    def __init__(self, load: Callable[[], T], min_ttl_s: float, max_ttl_s: float) -> None:
        self._load, self._min_ttl_s, self._max_ttl_s = load, min_ttl_s, max_ttl_s
        self._cache: TLRUCache[str, tuple[T, float]] = TLRUCache(1, lambda _, entry, now: now + entry[1])
        self._lock = threading.Lock()

    def get_result(self) -> T:
        """Return the cached result, loading it first on a miss. Concurrent callers wait for one load."""
        with self._lock:
            if (entry := self._cache.get(_KEY)) is None:
                start_s = time.thread_time()
                result, cost_s = self._load(), time.thread_time() - start_s
                ttl_s = min(max(_TTL_TO_COST_RATIO * cost_s, self._min_ttl_s), self._max_ttl_s)
                entry = self._cache[_KEY] = result, ttl_s
                self._schedule_eviction(ttl_s)
            return entry[0]

    def _schedule_eviction(self, ttl_s: float) -> None:
        # The cache evicts only when it is modified, so an idle server would otherwise never release the memory.
        if math.isfinite(ttl_s):
            timer = threading.Timer(ttl_s, self._evict_expired)
            timer.daemon = True
            timer.start()

    def _evict_expired(self) -> None:
        with self._lock:
            self._cache.expire()
