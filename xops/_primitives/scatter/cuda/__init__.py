"""Moving rows on a GPU."""
