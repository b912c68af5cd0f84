"""Operator actions on a running deployment."""
