"""The `ripplecast` command."""
