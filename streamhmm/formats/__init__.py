"""From the bytes of a payload to a document. Each format has a file."""
