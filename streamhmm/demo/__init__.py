"""Simulated washing machines, decoded by the real daemon through a real broker."""
