"""Polled counts, and the forecast of each kind of feedback. All of it is idle in a shard with one kind and no polls."""
