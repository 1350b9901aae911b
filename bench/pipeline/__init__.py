"""`make bench-pipeline`."""
