"""Settings, in one group for each component."""
