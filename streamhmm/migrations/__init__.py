"""Stored formats of earlier releases, and their way to today's. A file for each."""
