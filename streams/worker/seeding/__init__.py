"""Starts a deployment from existing state: that of a replay, or of the previous generation."""
