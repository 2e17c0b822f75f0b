"""HTML reports from result objects."""
