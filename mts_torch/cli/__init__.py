"""The mts command."""
