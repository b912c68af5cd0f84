"""Generic data structures on a state store."""
