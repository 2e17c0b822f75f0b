"""The autoassociative network, and sensor validation on it."""
