"""Tokens, sentiment and features of text columns, computed with Polars."""
