"""Tensor routines that the methods share."""
