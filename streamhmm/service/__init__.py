"""The daemon's loop, and what it talks to."""
