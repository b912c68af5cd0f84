"""The shards assigned to a worker: their lifecycle, execution and maintenance."""
