"""Optimisers and the Trainer factory."""
