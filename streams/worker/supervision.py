"""Failure handling: transient errors are retried without limit, and the watchdog ends a process that stalls."""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import tenacity
from kafka.errors import KafkaError

from ...core.errors import RipplecastError
from . import metrics

logger = logging.getLogger(__name__)

EVENT_LOOP_HEARTBEAT = "the event loop"
# The low cap lets work resume about a second after a broker returns; the jitter desynchronizes the workers.
_RETRY_BACKOFF = tenacity.wait_exponential(multiplier=0.25, max=1) + tenacity.wait_random(0, 0.25)


def create_retry_policy(
    operation: str, retry: tenacity.retry_base, *, failure_label: str | None = None
) -> tenacity.AsyncRetrying:
    """Return a policy that retries, with exponential backoff and jitter, for as long as `retry` matches the error.

    Each failure is logged under `operation`, and counted in `metrics.FAILURES` if `failure_label` is given.
    """

    def report_failure(state: tenacity.RetryCallState) -> None:
        logger.warning("%s failed, and will be retried: %r", operation, state.outcome and state.outcome.exception())
        if failure_label:
            metrics.FAILURES.labels(failure_label).inc()

    return tenacity.AsyncRetrying(retry=retry, wait=_RETRY_BACKOFF, before_sleep=report_failure)


async def retry_in_thread[T](request: Callable[[], T]) -> T:
    """Call the blocking `request` in a thread, and retry it after any kafka-python error."""
    policy = create_retry_policy("a request to the cluster", tenacity.retry_if_exception_type(KafkaError))
    result: T = await policy(asyncio.to_thread, request)
    return result


async def supervise_task(work: Awaitable[None]) -> None:
    """Await `work`, and raise `RuntimeError` if a library cancels it: a task group ignores a cancelled task."""
    try:
        await work
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise RuntimeError("a worker task was cancelled without a cancellation request") from error


async def run_periodically(interval_s: float, job_name: str, job: Callable[[], Awaitable[None]]) -> None:
    """Run `job` forever, sleeping `interval_s` between runs.

    The state stores must not depend on `job`: a failure is only logged and counted under `job_name`.
    """
    while True:
        try:
            await job()
        except (KafkaError, RipplecastError, OSError) as error:
            logger.error("%s failed, and will be retried: %s", job_name, error)
            metrics.FAILURES.labels(job_name).inc()
        await asyncio.sleep(interval_s)


class Watchdog:
    """Exits the process when a component stalls for `timeout_s`.

    It runs in its own thread, because Faust can block the event loop, or stop without raising an error.
    """

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._last_activity: dict[object, tuple[str, float]] = {}

    def start(self) -> None:
        """Start the monitoring thread."""
        threading.Thread(target=self._exit_when_stalled, name="watchdog", daemon=True).start()

    def record_heartbeat(self, component: str) -> None:
        """Record that `component` is alive. After its first heartbeat, it must send one within every `timeout_s`."""
        self._last_activity[component] = (component, time.monotonic())

    @contextmanager
    def watch_operation(self, operation: str) -> Iterator[None]:
        """Require the enclosed block, reported as `operation`, to finish within `timeout_s`."""
        key = object()
        self._last_activity[key] = (operation, time.monotonic())
        try:
            yield
        finally:
            del self._last_activity[key]

    def find_stalled(self, timeout_fraction: float = 1) -> list[str]:
        """Return the components and operations inactive for more than `timeout_fraction` of `timeout_s`."""
        cutoff = time.monotonic() - self._timeout_s * timeout_fraction
        return sorted({name for name, active_at in list(self._last_activity.values()) if active_at < cutoff})

    def _exit_when_stalled(self) -> None:
        while not (stalled := self.find_stalled()):
            time.sleep(1)
        logger.critical("exiting after a stall of %g s in: %s", self._timeout_s, ", ".join(stalled))
        os._exit(1)
