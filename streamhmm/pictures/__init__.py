"""A decoded table, drawn."""
