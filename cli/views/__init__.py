"""Renders query results as terminal tables."""
