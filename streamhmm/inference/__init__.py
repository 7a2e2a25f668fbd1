"""Recursions over log-likelihoods, for whole sequences and for banks of live streams."""
