"""Topics, payload to reading, and result to payload."""
