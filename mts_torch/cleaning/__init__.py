"""Filling gaps and finding odd rows."""
