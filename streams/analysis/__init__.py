"""Advice, scores and statistics computed from the history of efforts."""
