"""Every key prefix and stored record layout."""
