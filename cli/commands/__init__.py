"""The subcommands of `ripplecast`, each of which imports its heavy dependencies only when it runs."""
