"""Simulated plants and series."""
