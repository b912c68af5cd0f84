"""Visits, ties and clicks: their processors and queries, and the periodic fit of network utility."""
