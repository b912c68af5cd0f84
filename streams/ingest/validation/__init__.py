"""Field mapping and validation, from decoded columns to rows and rejects."""
