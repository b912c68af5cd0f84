"""Intake: from the input topics to the journal."""
