"""Field mappings for the formats of other products."""
