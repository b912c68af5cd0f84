"""Divides the state of one stream among another number of shards, as intake would have divided its events."""
