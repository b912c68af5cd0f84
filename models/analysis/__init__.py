"""Statistical models and tests used by advice and scoring."""
