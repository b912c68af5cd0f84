"""Audiences and scores: the ranker applied to the newest visits and clicks."""
