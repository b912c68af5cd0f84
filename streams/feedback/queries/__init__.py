"""The read path of the feedback stream: shard queries, and the functions that merge their results."""
