"""What is published for a stream. Each output has a file, and keeps its own state."""
