"""The read-only page, its JSON and the metrics."""
