"""The linger time: how long intake lets events accumulate into one journal block.

Much of a block's processing cost is fixed. A shard that receives small blocks faster than it processes them therefore
never catches up, although it could process the same events in larger blocks.
"""

from ...schema.rows import Stream

_THROUGHPUT_LINGER_MS = 1000  # visits and clicks are not latency-sensitive
_MAX_FEEDBACK_LINGER_MS = 400


def compute_linger_ms(stream: Stream, min_linger_ms: int, consumer_count: float, latency_ms: int) -> int:
    """Return the linger time for the next fetch of `stream`.

    `consumer_count` is the number of workers that share the input topic, and `latency_ms` is a block's current time
    from intake to disk. Together the workers send a feedback shard about one block per `min_linger_ms`, and no more
    blocks than it can process.
    """
    if stream != "feedback":
        return _THROUGHPUT_LINGER_MS
    return min(max(round(min_linger_ms * consumer_count), latency_ms), _MAX_FEEDBACK_LINGER_MS)
