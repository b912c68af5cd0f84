"""The types of events, journal blocks and output messages."""
