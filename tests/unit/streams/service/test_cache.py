import math
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

from ripplecast.streams.service.cache import ResultCache
from support.commands import wait_until


def test_concurrent_callers_share_one_load():
    load = Mock(side_effect=object)
    cache = ResultCache(load, math.inf, math.inf)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: cache.get_result(), range(8)))
    assert all(result is results[0] for result in results)
    assert load.call_count == 1


def test_idle_cache_releases_result_after_ttl_and_reloads_it():
    load = Mock(side_effect=set)
    cache = ResultCache(load, 0.05, 0.05)
    reference = weakref.ref(cache.get_result())
    wait_until(lambda: reference() is None, timeout_s=10)
    cache.get_result()
    assert load.call_count == 2


def test_ttl_grows_with_cpu_cost(monkeypatch):
    monkeypatch.setattr(time, "thread_time", iter([0, 0, 0, 1]).__next__)  # a free load, then one of a second
    load = Mock(side_effect=object)
    cache = ResultCache(load, 0, 60)
    free_result, costly_result = cache.get_result(), cache.get_result()
    assert free_result is not costly_result
    assert cache.get_result() is costly_result
