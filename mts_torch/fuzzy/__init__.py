"""Fuzzy networks and transfer between sampling rates."""
