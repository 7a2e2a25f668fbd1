"""From tables and recordings to the steps that a model learns from."""
