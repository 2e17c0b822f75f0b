"""Steadiness, and small, even training sets from long histories."""
