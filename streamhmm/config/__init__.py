"""The schema of the service config."""
