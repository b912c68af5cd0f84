"""The worker process: Faust agents, intake, assigned shards and background jobs."""
