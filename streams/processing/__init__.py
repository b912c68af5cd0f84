"""The interfaces of processors and of shard queries."""
