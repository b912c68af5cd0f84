"""The periodic fit of network utility: its periods, inputs, checks and results."""
