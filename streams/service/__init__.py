"""The query facade behind the CLI, the HTTP API and the Python API, and the registry of shard queries."""
