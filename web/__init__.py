"""The HTTP API, the dashboard and the saved report."""
